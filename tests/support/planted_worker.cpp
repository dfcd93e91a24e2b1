// Stands in for `structjit worker`, and knows the tests' own operations.

#include "autotune/remote_bench.hpp"
#include "tests/support/affine.hpp"
#include "tests/support/planted.hpp"

int main() {
  static const structjit::Family kPlanted{{&structjit::testing::kPlanted}, {}};
  structjit::register_family(kPlanted);
  structjit::register_family(structjit::testing::kAffineFamily);
  structjit::serve_bench();
}
