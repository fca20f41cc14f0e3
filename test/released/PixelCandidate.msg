# Another place in an image where the target may be. The fields are as in PixelDetection.

float64[2] pixel
float64[4] covariance
float32 confidence
float64[4] noise_covariance
