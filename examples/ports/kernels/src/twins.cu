// All of the twins, as one module: nvcc -ptx -arch=sm_80 twins.cu
#include "attention.cu"
#include "gemm.cu"
#include "histogram.cu"
#include "layer_norm.cu"
#include "n_body.cu"
#include "scan.cu"
#include "softmax.cu"
#include "transpose.cu"
