# The state of the track.

string SEARCHING=searching   # No track has started.
string TRACKING=tracking     # The target is being seen.
string COASTING=coasting     # It is not seen, and the estimate is a prediction.
string LOST=lost             # It has not been seen for too long.

std_msgs/Header header       # The newest odometry's.
string state
string trouble               # Why there is no output, in words; empty when all is well.
