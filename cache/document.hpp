#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"

// What the JSON files that people pass around have in common. Every function here throws an Error
// that says what is wrong with one.
namespace structjit::cache {

using Json = nlohmann::ordered_json;

inline constexpr int kMaxNesting = 8;
inline constexpr std::size_t kMaxMembers = 64;

/// Refuses bytes that are not text.
void check_is_text(std::string_view bytes);

/// One object, which may have a byte-order mark and comments. Its "format", which is 1 if it is
/// left out, must not be later than `newest_format`. 4096.0 and 1e6 are read as whole numbers.
Json parse_document(std::string_view text, int newest_format);

/// Refuses an object that has any other member.
void check_names(const Json& object, std::initializer_list<std::string_view> names);

/// The member of an object that has this name and this type.
const Json& object_at(const Json& object, const char* name);
const Json& list_at(const Json& object, const char* name);
std::string text_at(const Json& object, const char* name);
std::vector<std::string> texts_at(const Json& object, const char* name);
bool flag_at(const Json& object, const char* name);
int count_at(const Json& object, const char* name);
std::uint64_t total_at(const Json& object, const char* name);
double seconds_at(const Json& object, const char* name);
double amount_at(const Json& object, const char* name);

Json or_null(std::optional<double> value);

/// Bytes that are not UTF-8 are replaced. A negative `indent` gives one line.
std::string to_text(const Json& json, int indent = -1);

/// {"format": FORMAT, NAME: [ITEMS]}, with one item on each line.
std::string list_document(int format, std::string_view name, std::span<const std::string> items);

/// Returns what `work` does. If that throws an Error, `place` is put before its message.
template <class Work>
auto within(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const FileError& error) {
    throw FileError(concat(place, ": ", error.what()), error.cause());
  } catch (const Error& error) {
    fail(error.code(), place, ": ", error.what());
  }
}

}  // namespace structjit::cache
