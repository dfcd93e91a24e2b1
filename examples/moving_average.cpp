// The smallest program: y[t] = 0.5 * y[t-1] + x[t], on the best device.

#include <iostream>
#include <vector>

#include <structjit/structjit.hpp>

namespace sj = structjit;

int main() try {
  const sj::Stream stream(sj::best_device());
  const sj::Buffer<float> x(stream, {4}, std::vector<float>{1, 1, 1, 1});
  const sj::Buffer<float> c(stream, {}, std::vector<float>{0.5});
  sj::Buffer<float> y(stream.device(), x.shape());

  sj::linear_recurrence(stream, x.view(), c.view(), y.view());

  for (const float value : y.download(stream)) std::cout << value << ' ';  // 1 1.5 1.75 1.875
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
