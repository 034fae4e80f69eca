// One translation unit, so that the kernels load as one module.
#include "gradient.cu"
#include "input.cu"
#include "layers.cu"
#include "normalise.cu"
#include "one_hot.cu"
#include "product.cu"
