#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <structjit/types.hpp>

namespace structjit {

/// A user's function as the compilers see it: C++ text, and the names and types of its captures.
/// Equal ones are one object, which is never destroyed, so a Problem holds just its address.
class UserCode {
 public:
  static constexpr std::size_t kMostBytes = 64 << 10;

  struct Capture {
    enum class Kind { tensor, integer, real };

    std::string_view name;
    Kind kind;
    DType dtype = DType::f32;
    int rank = 0;
    bool has_gradient = false;
  };

  /// Both throw an Error that names a capture or a limit. `what` is the parameter: "score_mod".
  /// Neither takes a lock for code that has been met before.
  static const UserCode& of(std::string_view what, std::span<const Capture> captures,
                            std::string_view body);
  static const UserCode& from_text(std::string_view what, std::string_view text);

  /// As files store it. The first line lists the captures, and the body follows:
  /// "bf16[2] table with gradient, integer offset, real slope\nreturn ...;"
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] std::string_view body() const { return body_; }
  [[nodiscard]] std::span<const Capture> captures() const { return captures_; }

  /// How often the body has this identifier, outside comments.
  [[nodiscard]] int mentions(std::string_view identifier) const;

  UserCode(const UserCode&) = delete;
  UserCode& operator=(const UserCode&) = delete;

 private:
  UserCode(std::string_view what, std::string text);

  std::string text_;
  std::string_view body_;
  std::vector<Capture> captures_;
  std::vector<std::string_view> identifiers_;  ///< Sorted.
  const UserCode* next_ = nullptr;             ///< In its row of the table of all of them.
};

}  // namespace structjit
