# n static points on the ground, matched from the previous keyframe to this one.

std_msgs/Header header       # The keyframe image's.
uint32 image_width
uint32 image_height
int64 interval               # Nanoseconds since the previous keyframe.
uint32[] ids                 # n. A point keeps its ID from keyframe to keyframe.
float32[] previous_pixels    # n rows of u, v, in the previous keyframe.
float32[] pixels             # n rows of u, v, in this one.
