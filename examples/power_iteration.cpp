// Finds the eigenvalue of largest magnitude of a square matrix in a Matrix Market file.
//
//   structjit_power_iteration FILE.mtx

#include <cmath>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <vector>

#include <structjit/structjit.hpp>

namespace sj = structjit;

namespace {

constexpr int kMostSteps = 5000;
constexpr double kTolerance = 1e-4;

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

std::vector<float> normalised(std::vector<float> vector) {
  const double length = std::sqrt(dot(vector, vector));
  for (float& element : vector) element = static_cast<float>(element / length);
  return vector;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: structjit_power_iteration FILE.mtx");
  const sj::Stream stream(sj::best_device());
  const auto a =
      sj::BlockSparse<float>::from_matrix_market(stream, argv[1], {.tile = sj::kAutomaticTile});
  const std::int64_t size = a.shape()[0];
  if (size != a.shape()[1]) throw std::invalid_argument("the matrix is not square");
  std::printf("%s\n", to_string(a.report(stream)).c_str());

  std::mt19937 random(1);
  std::vector<float> product(size);
  for (float& element : product) element = std::uniform_real_distribution<float>(0.5F, 1)(random);
  sj::Buffer<float> x(stream.device(), {size});
  sj::Buffer<float> y(stream.device(), {size});

  for (int step = 1; step <= kMostSteps; ++step) {
    const std::vector<float> direction = normalised(product);
    x.upload(stream, direction);
    sj::spmv(stream, a, x.view(), y.view());
    product = y.download(stream);

    const double eigenvalue = dot(direction, product);
    double residual = 0;
    for (std::int64_t i = 0; i < size; ++i)
      residual += std::pow(product[i] - eigenvalue * direction[i], 2);
    if (std::sqrt(residual) <= kTolerance * std::fabs(eigenvalue)) {
      std::printf("eigenvalue %.5g, after %d steps\n", eigenvalue, step);
      return 0;
    }
  }
  throw std::runtime_error("it did not settle: no one real eigenvalue is clearly the largest");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
