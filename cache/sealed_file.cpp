#include "cache/sealed_file.hpp"

#include <charconv>

#include "core/digest.hpp"
#include "core/text.hpp"

namespace structjit::cache {
namespace {

std::string first_line(const SealedFile& kind, std::string_view rest) {
  return concat(kind.magic, " ", kind.format, " ", digest({rest}), "\n");
}

}  // namespace

std::string SealedFile::seal(std::string_view rest) const {
  return concat(first_line(*this, rest), rest);
}

std::string_view SealedFile::open(std::string_view file) const {
  if (!file.starts_with(concat(magic, " ")))
    fail(ErrorCode::invalid_argument, "it is not ", description);
  int found = 0;
  std::from_chars(file.data() + magic.size() + 1, file.data() + file.size(), found);
  if (found > format) {
    fail(ErrorCode::invalid_argument, "it has format ", found, ", but this structjit reads up to ",
         format, "; a newer one is needed");
  }
  const std::string_view rest = file.substr(file.find('\n') + 1);
  if (!file.starts_with(first_line(*this, rest))) {
    fail(ErrorCode::invalid_argument, "its checksum is wrong, so it is truncated or damaged");
  }
  return rest;
}

}  // namespace structjit::cache
