// Stands in for `structjit worker`, and knows the planted operation.

#include "autotune/remote_bench.hpp"
#include "tests/support/planted.hpp"

int main() {
  const structjit::Operation* operation = &structjit::testing::kPlanted;
  structjit::serve_bench({&operation, 1});
}
