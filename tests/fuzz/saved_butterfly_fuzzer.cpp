// A saved butterfly that is accepted is whole, and is saved again as the same butterfly.

#include "runtime/ops/learned/saved_butterfly.hpp"
#include "tests/fuzz/fuzzing.hpp"

void structjit::fuzzing::test_input(std::string_view input) {
  using namespace ops::learned;
  unless_refused([&] { return decode_butterfly(input); });

  // No mutation keeps a checksum right, so the rest is given one.
  const std::string file = kButterflyFile.seal(input.substr(input.find('\n') + 1));
  const auto butterfly = unless_refused([&] { return decode_butterfly(file); });
  if (!butterfly) return;
  require(std::ssize(butterfly->twiddle) == butterfly->shape()[2] * 2 * butterfly->size);
  const LearnedButterfly again = decode_butterfly(encode_butterfly(*butterfly));
  require(again.twiddle == butterfly->twiddle && again.bit_reversal == butterfly->bit_reversal &&
          again.residual.peak == butterfly->residual.peak);
}
