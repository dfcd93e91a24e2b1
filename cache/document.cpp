#include "cache/document.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/text.hpp"

namespace structjit::cache {
namespace {

/// Reads a text without building it, and stops at the first thing that is wrong or past a limit.
class Screen final : public nlohmann::json_sax<Json> {
 public:
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    std::vector<std::string>& names = open_.back();
    if (std::ranges::find(names, name) != names.end()) {
      fail(ErrorCode::invalid_argument, "an object has \"", excerpt(name), "\" twice");
    }
    if (names.size() == kMaxMembers) {
      fail(ErrorCode::invalid_argument, "an object has more than ", kMaxMembers, " members");
    }
    names.push_back(name);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();  // "[json.exception.KIND] WORDS"
    // The words quote what was last read, which may end inside a character.
    const std::string words = Json::parse(to_text(message.substr(message.find(' ') + 1)));
    fail(ErrorCode::invalid_argument, "it is not JSON: ", excerpt(words));
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(std::int64_t /*value*/) override { return true; }
  bool number_unsigned(std::uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }

 private:
  bool open() {
    if (open_.size() == kMaxNesting) {
      fail(ErrorCode::invalid_argument, "it is nested more than ", kMaxNesting, " deep");
    }
    open_.emplace_back();
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  /// The names so far in each object or list that has not ended.
  std::vector<std::vector<std::string>> open_;
};

template <class Test>
const Json& member(const Json& object, const char* name, std::string_view needed, Test is_right) {
  const auto found = object.find(name);
  if (found == object.end()) fail(ErrorCode::invalid_argument, "\"", name, "\" is missing");
  if (!std::invoke(is_right, *found)) {
    fail(ErrorCode::invalid_argument, "\"", name, "\" is ", excerpt(to_text(*found)),
         ", but must be ", needed);
  }
  return *found;
}

bool is_amount(const Json& value) { return value.is_number() && value.get<double>() >= 0; }

void make_numbers_whole(Json& value) {
  if (value.is_structured()) {
    for (Json& item : value) make_numbers_whole(item);
  } else if (value.is_number_float()) {
    const double number = value;
    if (number >= 0 && number < 0x1p63 && number == std::floor(number))
      value = static_cast<std::uint64_t>(number);
  }
}

}  // namespace

void check_is_text(std::string_view bytes) {
  if (bytes.find('\0') == std::string_view::npos) return;
  fail(ErrorCode::invalid_argument,
       "it is not UTF-8 text: it has null bytes, as UTF-16 and archives do");
}

void check_names(const Json& object, std::initializer_list<std::string_view> names) {
  for (const auto& [name, value] : object.items()) {
    if (std::ranges::find(names, name) != names.end()) continue;
    fail(ErrorCode::invalid_argument, "\"", excerpt(name), "\" is not one of ", join(names, ", "),
         nearest_hint(name, names));
  }
}

Json parse_document(std::string_view text, int newest_format) {
  if (text.empty()) fail(ErrorCode::invalid_argument, "it is empty");
  // The parser would take a null for the end, and pass over all that follows.
  check_is_text(text);
  Screen screen;
  Json::sax_parse(text, &screen, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  Json document = Json::parse(text, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
  if (!document.is_object()) fail(ErrorCode::invalid_argument, "it must be one JSON object");
  make_numbers_whole(document);
  const int format = document.contains("format") ? count_at(document, "format") : 1;
  if (format == 0) fail(ErrorCode::invalid_argument, "\"format\" is 0, but the first is 1");
  if (format > newest_format) {
    fail(ErrorCode::invalid_argument, "it has format ", format, ", but this structjit reads up to ",
         newest_format, "; a newer one is needed");
  }
  return document;
}

const Json& object_at(const Json& object, const char* name) {
  return member(object, name, "an object", &Json::is_object);
}

const Json& list_at(const Json& object, const char* name) {
  return member(object, name, "a list", &Json::is_array);
}

std::string text_at(const Json& object, const char* name) {
  return member(object, name, "a string", &Json::is_string);
}

std::vector<std::string> texts_at(const Json& object, const char* name) {
  return member(object, name, "a list of strings", [](const Json& value) {
    return value.is_array() && std::ranges::all_of(value, &Json::is_string);
  });
}

bool flag_at(const Json& object, const char* name) {
  return member(object, name, "true or false", &Json::is_boolean);
}

int count_at(const Json& object, const char* name) {
  return member(object, name, "a whole number below 2^31", [](const Json& value) {
    return value.is_number_unsigned() &&
           value.get<std::uint64_t>() <= std::numeric_limits<int>::max();
  });
}

std::uint64_t total_at(const Json& object, const char* name) {
  return member(object, name, "a whole number below 2^64", &Json::is_number_unsigned);
}

double seconds_at(const Json& object, const char* name) {
  return member(object, name, "a number of seconds", is_amount);
}

double amount_at(const Json& object, const char* name) {
  return member(object, name, "a number that is at least 0", is_amount);
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string list_document(int format, std::string_view name, std::span<const std::string> items) {
  return concat("{\"format\": ", format, ", \"", name, "\": [", items.empty() ? "" : "\n  ",
                join(items, ",\n  "), "\n]}\n");
}

}  // namespace structjit::cache
