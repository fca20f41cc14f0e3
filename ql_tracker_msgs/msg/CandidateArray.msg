# Every object that a detector found in one image, in order of decreasing confidence.
# For n candidates, each array below holds n rows of the stated length, row-major. An optional
# array may be empty, and a row of NaN in it means "unknown".

std_msgs/Header header       # The image's.
uint32 image_width           # 0 if unknown.
uint32 image_height

float64[] confidences        # 1: the probability that the detection is true.
float64[] pixels             # 2: u, v. The center of the first pixel is 0, 0.
float64[] covariances        # 4, px^2: the total error of the pixel. Zeros mean "unknown".

# Optional.
float64[] noise_covariances  # 4, px^2: the part of the covariance that is propagated pixel noise.
float64[] box_sizes          # 2: width and height, px, of the box centered on the pixel.
float64[] appearances        # 3: the mean RGB at the box's center, as fractions of full scale.
float64[] marker_axes        # 5: a fiducial's x and y axes as the columns of a 2x2 matrix (px/m), and their std.
string[] labels              # 1: the class name or the fiducial's ID.
bool[] is_uncalibrated       # 1: the covariance is a default, and the confidence a raw score.

float64 noise_std            # The image's noise, as a fraction of full scale or in float units.
int64 flow_interval          # Nanoseconds since the image that flow is measured from; 0 for none.
float64[2] flow              # The ground's displacement in the image since then, px.
