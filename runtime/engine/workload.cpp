#include "runtime/engine/workload.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/text.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit {
namespace {

using cache::Json;

constexpr int kFormat = 1;

void check_problem_count(std::size_t count) {
  if (count <= kMaxWorkloadProblems) return;
  fail(ErrorCode::invalid_argument, "this makes more than ", kMaxWorkloadProblems,
       " problems, which is the limit");
}

/// Both ends of a range and the powers of two between them, which leaves no bucket out.
void add_range(const Json& range, std::vector<Json>& values) {
  cache::check_names(range, {"from", "to"});
  const Json from = range.value("from", Json());
  const Json to = range.value("to", Json());
  if (!from.is_number_unsigned() || !to.is_number_unsigned() || from > to) {
    fail(ErrorCode::invalid_argument, "the range ", excerpt(cache::to_text(range)),
         R"( needs whole numbers "from" and "to", the smaller first)");
  }
  values.push_back(from);
  for (std::uint64_t power = 1; power != 0 && power < to.get<std::uint64_t>(); power *= 2) {
    if (power > from.get<std::uint64_t>()) values.emplace_back(power);
  }
  if (to != from) values.push_back(to);
}

/// A field is a value, a range, or a list of those.
std::vector<Json> values_of(const Json& field) {
  std::vector<Json> values;
  const auto add = [&](const Json& item) {
    if (item.is_object()) {
      add_range(item, values);
    } else {
      values.push_back(item);
    }
    check_problem_count(values.size());
  };
  if (field.is_array()) {
    std::ranges::for_each(field, add);
  } else {
    add(field);
  }
  if (values.empty()) fail(ErrorCode::invalid_argument, "the list is empty");
  return values;
}

/// One object of "problems", which stands for every combination of its fields' values.
class Entry {
 public:
  explicit Entry(const Json& json) {
    if (!json.is_object()) {
      fail(ErrorCode::invalid_argument, excerpt(cache::to_text(json)), " is not an object");
    }
    operation_ = cache::text_at(json, "op");
    for (const auto& item : json.items()) {
      const std::string place = concat("the field \"", excerpt(item.key()), "\"");
      fields_.emplace_back(item.key(),
                           cache::within(place, [&] { return values_of(item.value()); }));
      size_ *= fields_.back().second.size();
      check_problem_count(size_);
    }
  }

  [[nodiscard]] const std::string& operation() const { return operation_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  /// The first field varies fastest.
  void add_to(std::vector<Problem>& problems, Operations operations) const {
    for (std::size_t combination = 0; combination < size_; ++combination) {
      Json object;
      std::size_t rest = combination;
      for (const auto& [name, values] : fields_) {
        object[name] = values[rest % values.size()];
        rest /= values.size();
      }
      problems.push_back(problem_from_json(cache::to_text(object), operations));
    }
  }

 private:
  std::string operation_;
  std::vector<std::pair<std::string, std::vector<Json>>> fields_;
  std::size_t size_ = 1;
};

/// The length of the comment or string that `text` starts with, or else 1.
std::size_t token_length(std::string_view text) {
  if (text.starts_with("//")) return std::min(text.find_first_of("\r\n"), text.size());
  if (text.starts_with("/*")) return std::min(text.find("*/", 2), text.size() - 2) + 2;
  if (!text.starts_with('"')) return 1;
  std::size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

/// Every name in the format is in lower case, so this makes the case of a file not matter. A user's
/// code keeps its own. It is the only text that has several lines.
Json parse_in_lower_case(std::string_view text) {
  std::string lowered;
  for (std::size_t at = 0; at < text.size();) {
    const std::string_view token = text.substr(at, token_length(text.substr(at)));
    lowered += token.find("\\n") != std::string_view::npos ? std::string(token) : lower_case(token);
    at += token.size();
  }
  return cache::parse_document(lowered, kFormat);
}

/// Returns the number of Problems that the entries stand for.
template <class Visit>
std::size_t for_each_entry(std::string_view text, const Visit& visit) {
  const Json document = parse_in_lower_case(text);
  cache::check_names(document, {"format", "problems"});
  std::size_t number = 0;
  std::size_t problems = 0;
  for (const Json& json : cache::list_at(document, "problems")) {
    cache::within(concat("entry ", ++number), [&] {
      const Entry entry(json);
      check_problem_count(problems += entry.size());
      visit(entry);
    });
  }
  return problems;
}

/// Adds an item to the list that closes last in a text that is known to parse.
std::string with_last_item(std::string_view text, std::string_view item) {
  constexpr std::string_view kSpaces = " \t\r\n";
  std::size_t token_end = 0;
  std::size_t items_end = 0;  // After the list's last item, or its opening bracket.
  std::size_t closing = 0;
  for (std::size_t at = 0; at < text.size();) {
    const char first = text[at];
    if (first == ']') std::tie(items_end, closing) = std::pair(token_end, at);
    at += token_length(text.substr(at));
    if (first != '/' && kSpaces.find(first) == std::string_view::npos) token_end = at;
  }
  // Comments after the last item stay with it.
  const std::size_t comments_end = text.find_last_not_of(kSpaces, closing - 1) + 1;
  return concat(text.substr(0, items_end), text[items_end - 1] == '[' ? "" : ",",
                text.substr(items_end, comments_end - items_end),
                text.find("\r\n") == std::string_view::npos ? "\n  " : "\r\n  ", item,
                text.substr(comments_end));
}

}  // namespace

std::vector<Problem> parse_workload(std::string_view text, Operations operations) {
  std::vector<Problem> problems;
  for_each_entry(text, [&](const Entry& entry) { entry.add_to(problems, operations); });
  return without_repeats(problems);
}

std::vector<Problem> read_workload(const std::filesystem::path& path, Operations operations) {
  const std::string text = cache::read_user_file(path, kMaxWorkloadBytes);
  return cache::within(path.string(), [&] { return parse_workload(text, operations); });
}

std::vector<Problem> read_workload_to_run(const std::filesystem::path& path,
                                          const Settings& settings) {
  std::vector<Problem> problems = read_workload(path, operations());
  if (!settings.allow_code && std::ranges::any_of(problems, has_code)) {
    fail(ErrorCode::invalid_argument, path.string(),
         " holds C++ code, which would be compiled and run; if you trust it, give --allow-code or "
         "set STRUCTJIT_ALLOW_CODE=on");
  }
  return problems;
}

std::vector<Problem> parse_workload_entry(std::string_view text, Operations operations) {
  std::vector<Problem> problems;
  cache::within(excerpt(text),
                [&] { Entry(parse_in_lower_case(text)).add_to(problems, operations); });
  return without_repeats(problems);
}

std::vector<Problem> without_repeats(std::span<const Problem> problems) {
  std::set<std::pair<std::string_view, decltype(Problem::values)>> buckets;
  std::vector<Problem> kept;
  for (const Problem& problem : problems) {
    if (buckets.emplace(problem.operation->name(), bucket_of(problem).values).second) {
      kept.push_back(problem);
    }
  }
  check_problem_count(kept.size());
  return kept;
}

std::string to_workload(std::span<const Problem> problems) {
  std::vector<std::string> lines(problems.size());
  std::ranges::transform(problems, lines.begin(), to_minimal_json);
  return cache::list_document(kFormat, "problems", lines);
}

std::string with_problem(std::string_view text, const Problem& problem) {
  if (text.empty()) return to_workload({&problem, 1});
  // The engine knows only this operation, so the others' entries are just counted.
  std::vector<Problem> alike;
  const std::size_t count = for_each_entry(text, [&](const Entry& entry) {
    if (entry.operation() == problem.operation->name())
      entry.add_to(alike, {&problem.operation, 1});
  });
  if (std::ranges::find(alike, bucket_of(problem), bucket_of) != alike.end()) {
    return std::string(text);
  }
  check_problem_count(count + 1);
  return with_last_item(text, to_minimal_json(problem));
}

void record_problem(const std::filesystem::path& path, const Problem& problem) {
  cache::within("could not record a problem", [&] {
    cache::update_user_file(path, kMaxWorkloadBytes, [&](std::string_view text) {
      std::string edited =
          cache::within(path.string(), [&] { return with_problem(text, problem); });
      return edited == text ? std::nullopt : std::optional(std::move(edited));
    });
  });
}

}  // namespace structjit
