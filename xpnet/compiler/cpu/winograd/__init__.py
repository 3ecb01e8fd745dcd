"""Convolution with fewer multiplications: Lavin and Gray, "Fast Algorithms for Convolutional
Neural Networks" (2016).

Images are cut into overlapping patches of 4 to 8 positions a side. A small matrix along each axis
takes patches and the kernel to a space in which convolving is one matrix product for each position
of a patch. Another takes the products back.

With a stride, the taps fall into *phases* by their remainder. Each phase is a convolution of its
own, with no stride and a smaller kernel, on every `stride`-th position of the larger image.
"""
