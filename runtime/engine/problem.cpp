#include "runtime/engine/problem.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/user_code.hpp"

namespace structjit {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::int64_t kMaxCount = std::int64_t{1} << 52;
constexpr std::int64_t kUsualCount = 1024;

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }

Json to_value(const Field& field, std::int64_t value) {
  if (field.kind == Field::Kind::flag) return value != 0;
  if (field.kind == Field::Kind::choice) return field.choices[static_cast<std::size_t>(value)];
  if (field.kind == Field::Kind::code) return std::bit_cast<const UserCode*>(value)->text();
  return value;
}

auto find_choice(const Field& field, const std::string& given) {
  const auto choice = std::ranges::find(field.choices, given);
  if (choice != field.choices.end()) return choice;
  return std::ranges::find(field.choices, dtype_name_for(given));
}

std::int64_t from_value(const Field& field, const Json& value) {
  const auto size = value.is_number_unsigned() ? value.get<std::uint64_t>() : 0;
  const bool fits = value.is_number_unsigned() && std::cmp_greater_equal(size, field.least) &&
                    std::cmp_less_equal(size, field.largest);
  std::string needed = "true or false";
  if (field.kind == Field::Kind::flag) {
    if (value.is_boolean()) return static_cast<std::int64_t>(value.get<bool>());
  } else if (field.kind == Field::Kind::choice) {
    const std::string given = text_of(value);
    const auto choice = find_choice(field, given);
    if (choice != field.choices.end()) return choice - field.choices.begin();
    needed = concat("one of ", join(field.choices, ", "), nearest_hint(given, field.choices));
  } else if (field.kind == Field::Kind::code) {
    if (value.is_string())
      return std::bit_cast<std::int64_t>(&UserCode::from_text(field.name, text_of(value)));
    needed = "text";
  } else if (field.kind == Field::Kind::size) {
    if (fits && std::has_single_bit(size)) return value;
    needed = concat("a power of two up to ", field.largest);
  } else if (field.kind == Field::Kind::multiple) {
    if (fits && size % field.step == 0) return value;
    needed = concat("a multiple of ", field.step, " up to ", field.largest);
  } else {
    if (value.is_number_unsigned() && size <= kMaxCount) return value;
    needed = "a whole number from 0 to 2^52";
  }
  fail(ErrorCode::invalid_argument, "the field \"", field.name, "\" is ", excerpt(value.dump()),
       ", but must be ", needed);
}

std::string write(const Problem& problem, bool with_defaults) {
  Json json{{"op", problem.operation->name()}};
  const std::span<const Field> fields = problem.operation->fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const bool is_always_written = with_defaults && fields[i].kind != Field::Kind::code;
    if (is_always_written || problem.values[i] != fields[i].default_value()) {
      json[std::string(fields[i].name)] = to_value(fields[i], problem.values[i]);
    }
  }
  return json.dump();
}

const Operation& find_operation(const Json& name, std::span<const Operation* const> operations) {
  std::vector<std::string_view> known;
  for (const Operation* operation : operations) {
    if (text_of(name) == operation->name()) return *operation;
    known.push_back(operation->name());
  }
  fail(ErrorCode::invalid_argument, "\"op\" is ", excerpt(name.dump()), ", but must be one of ",
       join(known, ", "), nearest_hint(text_of(name), known));
}

}  // namespace

Problem bucket_of(Problem problem) {
  const std::span<const Field> fields = problem.operation->fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].kind == Field::Kind::count)
      problem.values[i] = ceil_power_of_two(problem.values[i]);
  }
  return problem;
}

Problem usual_fallback(const Problem& bucket) {
  const std::span<const Field> fields = bucket.operation->fields();
  Problem any_counts = bucket;
  Problem any_alignment = bucket;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].kind == Field::Kind::count) any_counts.values[i] = kUsualCount;
    if (fields[i].name == "unaligned") any_alignment.values[i] = 1;
  }
  return any_counts != bucket ? any_counts : any_alignment;
}

std::vector<Problem> fallbacks_of(const Problem& bucket) {
  std::vector<Problem> steps;
  for (Problem last = bucket;; last = steps.back()) {
    const Problem next = bucket.operation->fallback(last);
    if (next == last) return steps;
    steps.push_back(next);
  }
}

bool has_code(const Problem& problem) {
  const std::span<const Field> fields = problem.operation->fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].kind == Field::Kind::code && problem.values[i] != 0) return true;
  }
  return false;
}

std::string to_json(const Problem& problem) { return write(problem, true); }
std::string to_minimal_json(const Problem& problem) { return write(problem, false); }

Problem problem_from_json(std::string_view json, std::span<const Operation* const> operations) {
  const Json object = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object() || !object.contains("op")) {
    fail(ErrorCode::invalid_argument, "a problem must be a JSON object with an \"op\", not ", json);
  }
  Problem problem{&find_operation(object["op"], operations)};
  const std::span<const Field> fields = problem.operation->fields();
  for (const Field& field : fields) problem.values.push_back(field.default_value());
  for (const auto& [name, value] : object.items()) {
    if (name == "op") continue;
    const auto field = std::ranges::find(fields, name, &Field::name);
    if (field == fields.end()) {
      std::vector<std::string_view> known(fields.size());
      std::ranges::transform(fields, known.begin(), &Field::name);
      fail(ErrorCode::invalid_argument, problem.operation->name(), " has no field \"",
           excerpt(name), "\"; its fields are ", join(known, ", "), nearest_hint(name, known));
    }
    problem.values[static_cast<std::size_t>(field - fields.begin())] = from_value(*field, value);
  }
  return problem;
}

}  // namespace structjit
