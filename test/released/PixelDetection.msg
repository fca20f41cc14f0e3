# The target in one image. There is one message for each processed image.

std_msgs/Header header       # The image's.
float64[2] pixel             # u, v. The first pixel's centre is 0, 0.
float64[4] covariance        # Row-major, px^2: the whole error, given that this is the target.
float32 confidence           # The probability that this is the target; 0 where there is none.

# Another detector may leave the rest at zero.
float64[4] noise_covariance  # The part of covariance that is propagated pixel noise.
float32 noise_std            # The image's noise, as a share of full scale or in float units.
uint32 image_width           # So that a calibration for another size is noticed.
uint32 image_height
int64 flow_interval          # Nanoseconds since the image that flow is measured from; 0 for none.
float64[2] flow              # How far the ground has moved in the image since then, px.
PixelCandidate[] rivals      # Weaker candidates, best first.
