// A CUDA program that calls structjit between its own kernels, on its own stream and memory.
//
//   nvcc -std=c++20 cuda_stream.cu -lstructjit

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <stdexcept>
#include <vector>

#include <structjit/structjit.hpp>

namespace sj = structjit;

namespace {

constexpr int kSteps = 4;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

__global__ void fill(__half* values, float value) { values[threadIdx.x] = __float2half(value); }

}  // namespace

int main() try {
  cudaStream_t own = nullptr;
  __half* x = nullptr;
  __half* c = nullptr;
  check(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
  check(cudaMallocAsync(&x, kSteps * sizeof(__half), own));
  check(cudaMallocAsync(&c, kSteps * sizeof(__half), own));
  fill<<<1, kSteps, 0, own>>>(x, 1);
  fill<<<1, kSteps, 0, own>>>(c, 0.5F);
  check(cudaGetLastError());

  // The call is queued behind those kernels. A view of __half is a TensorView<sj::f16>.
  const sj::Device gpu = sj::Device::cuda(0);
  const sj::TensorView data(gpu, x, {kSteps});
  sj::linear_recurrence(sj::Stream(gpu, own), data, sj::TensorView(gpu, c, {kSteps}), data);

  std::vector<__half> y(kSteps);
  check(cudaMemcpyAsync(y.data(), x, kSteps * sizeof(__half), cudaMemcpyDeviceToHost, own));
  check(cudaFreeAsync(x, own));
  check(cudaFreeAsync(c, own));
  check(cudaStreamSynchronize(own));
  check(cudaStreamDestroy(own));
  for (const __half value : y) std::printf("%g ", __half2float(value));  // 1 1.5 1.75 1.875
  std::printf("\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
