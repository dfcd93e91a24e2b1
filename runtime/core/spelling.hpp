#pragma once

#include <span>
#include <string>
#include <string_view>

// For reading what people have typed, and quoting it back to them.
namespace structjit {

/// Only ASCII letters change, whatever the locale.
std::string lower_case(std::string_view text);

/// Cuts short a text that would swamp a message.
std::string excerpt(std::string_view text);

/// `; the nearest is "NAME"`, for the end of a message about an unknown name.
std::string nearest_hint(std::string_view unknown, std::span<const std::string_view> names);

/// "f16" for "float16", "half", "torch.float16" and so on. Any other word is returned as it is.
std::string_view dtype_name_for(std::string_view spelling);

}  // namespace structjit
