#pragma once

#include <string>
#include <string_view>

namespace structjit::cache {

/// A kind of user's file whose first line is "MAGIC FORMAT CHECKSUM".
struct SealedFile {
  std::string_view magic;
  int format;
  std::string_view description;  ///< "a saved butterfly".

  /// Puts the first line before the rest of a file.
  [[nodiscard]] std::string seal(std::string_view rest) const;

  /// What follows the first line, once that has vouched for it. Throws an Error if it does not.
  [[nodiscard]] std::string_view open(std::string_view file) const;
};

}  // namespace structjit::cache
