#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "runtime/kernel.hpp"

namespace structjit {

class UserCode;

/// Writes the source of a KernelInstance. Names are the library's own, and values are numbers and
/// enumerations. Other text gets in only as a UserCode.
class KernelSource {
 public:
  KernelSource& type(std::string_view name, DType dtype);
  KernelSource& flag(std::string_view name, bool value);
  KernelSource& number(std::string_view name, std::int64_t value);
  KernelSource& enumerator(std::string_view name, std::string_view type, std::string_view value);
  /// An aggregate of nothing but ints.
  template <class Ints>
  KernelSource& numbers(std::string_view name, std::string_view type, const Ints& aggregate) {
    return list(name, type, std::bit_cast<std::array<int, sizeof(Ints) / sizeof(int)>>(aggregate));
  }
  /// A type that is the template `body` for this very configuration. `header` is its file, unless
  /// the kernel's own includes that.
  KernelSource& instance(std::string_view name, std::string_view body,
                         std::string_view header = {});

  /// How a user's function is declared. `Real` is its generic number type.
  struct Signature {
    std::string_view what;       ///< Its file's name in the compiler's messages: "score_mod".
    std::string_view result;     ///< "Real".
    std::string_view arguments;  ///< "Real score, int b".
  };
  /// Sets the flag `kHasNAME`, and makes the type `NAME` of the code: see kit/user/function.hpp.
  /// With no code it is user::NoFunction.
  KernelSource& function(std::string_view name, const Signature& signature, const UserCode* code);

  /// Sets `kCluster`, and launches the GPU kernel in clusters of that many blocks.
  KernelSource& cluster(int blocks);

  /// Instantiates the template `body`, from the file `header`, as the entry point `name`.
  [[nodiscard]] KernelInstance instantiate(std::string_view header, std::string_view body,
                                           std::string_view name, int threads = 0) const;

 private:
  KernelSource& list(std::string_view name, std::string_view type, std::span<const int> values);

  std::string includes_;
  std::string functions_;
  std::string members_;
  std::string_view entry_ = "STRUCTJIT_KERNEL";
};

}  // namespace structjit
