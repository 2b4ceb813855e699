"""Convolution over up to three spatial axes, on channels-last memory. Weights are read where they lie.

passes      the three passes, each of which chooses one of the next three methods
direct      a matrix product over the sliding windows, with no unfolding
winograd    3x3 filters at stride 1, in fewer multiplications
depthwise   one channel to a group, with the weight's gradient in depthwise_filters
bias        the bias's gradient
axes        which inputs and taps each output meets
plans       what a kernel is told of a call, worked out once for each signature
tiles       the register tiles under all three methods
copies      padding, packing and transposition
"""
