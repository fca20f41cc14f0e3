# Every confirmed track at one image.

std_msgs/Header header        # The image's stamp, and the odometry's frame.
Track[] tracks
uint32 selected_id            # The track that target/pose_cov follows; 0 for none.
float32 identity_probability  # The probability that it is still the object that was selected.
