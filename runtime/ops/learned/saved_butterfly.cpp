#include "runtime/ops/learned/saved_butterfly.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "cache/document.hpp"

namespace structjit::ops::learned {
namespace {

static_assert(std::endian::native == std::endian::little, "the twiddle is stored as it lies");

std::size_t entries_of(const LearnedButterfly& butterfly) {
  return 2 * checked_size("size", butterfly.size) * butterfly.shape()[2];
}

void check(const LearnedButterfly& butterfly) {
  if (butterfly.twiddle.size() != entries_of(butterfly)) {
    fail(ErrorCode::invalid_argument, "the twiddle has ", butterfly.twiddle.size(),
         " entries, but a size of ", butterfly.size, " needs ", entries_of(butterfly));
  }
  for (const c64 entry : butterfly.twiddle) {
    if (!std::isfinite(entry.real()) || !std::isfinite(entry.imag()))
      fail(ErrorCode::invalid_argument, "the twiddle has ", c128(entry), ", but must be finite");
  }
  const auto [peak, frobenius] = butterfly.residual;
  if (!std::isfinite(peak + frobenius) || std::min(peak, frobenius) < 0 ||
      butterfly.training_steps < 0) {
    fail(ErrorCode::invalid_argument,
         "the residual and the training steps must be finite and at least 0");
  }
}

}  // namespace

std::int64_t checked_size(std::string_view name, std::int64_t size, std::int64_t largest) {
  if (size < 2 || size > largest || !std::has_single_bit(static_cast<std::uint64_t>(size))) {
    fail(ErrorCode::invalid_argument, name, " is ", size, ", but must be a power of two from 2 to ",
         largest);
  }
  return size;
}

std::string encode_butterfly(const LearnedButterfly& butterfly) {
  check(butterfly);
  const cache::Json header{{"size", butterfly.size},
                           {"bit_reversal", butterfly.bit_reversal},
                           {"peak_residual", butterfly.residual.peak},
                           {"frobenius_residual", butterfly.residual.frobenius},
                           {"training_steps", butterfly.training_steps}};
  const std::string_view entries(reinterpret_cast<const char*>(butterfly.twiddle.data()),
                                 butterfly.twiddle.size() * sizeof(c64));
  return kButterflyFile.seal(concat(cache::to_text(header), "\n", entries));
}

LearnedButterfly decode_butterfly(std::string_view file) {
  const std::string_view rest = kButterflyFile.open(file);
  const std::size_t header_end = rest.find('\n');
  if (header_end == std::string_view::npos) fail(ErrorCode::invalid_argument, "it has no header");
  const cache::Json header =
      cache::parse_document(rest.substr(0, header_end), kButterflyFile.format);
  LearnedButterfly butterfly{.size = cache::count_at(header, "size"),
                             .bit_reversal = cache::flag_at(header, "bit_reversal"),
                             .residual = {cache::amount_at(header, "peak_residual"),
                                          cache::amount_at(header, "frobenius_residual")},
                             .training_steps = cache::count_at(header, "training_steps")};

  const std::string_view entries = rest.substr(header_end + 1);
  if (entries.size() != entries_of(butterfly) * sizeof(c64)) {
    fail(ErrorCode::invalid_argument, "its twiddle needs ", entries_of(butterfly) * sizeof(c64),
         " bytes, but it has ", entries.size());
  }
  butterfly.twiddle.resize(entries_of(butterfly));
  std::ranges::copy(entries, reinterpret_cast<char*>(butterfly.twiddle.data()));
  check(butterfly);
  return butterfly;
}

}  // namespace structjit::ops::learned
