// Stands in for `structjit worker`, and knows the tests' own operations.

#include "autotune/remote_bench.hpp"
#include "tests/support/affine.hpp"
#include "tests/support/planted.hpp"

int main() {
  structjit::register_operation(structjit::testing::kPlanted);
  structjit::register_operation(structjit::testing::kAffine);
  structjit::serve_bench();
}
