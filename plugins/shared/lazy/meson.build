# What the Conjugate, Negative and ZeroTensor layers share.
lazy_route = files('route.c')
lazy_bit = files('bit.c') + lazy_route
