#include "runtime/engine/workload.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit {
namespace {

using cache::Json;

constexpr int kFormat = 1;
constexpr const char* kCalls = "calls";

using BucketKey = std::pair<const Operation*, decltype(Problem::values)>;

BucketKey key_of(const Problem& problem) { return {problem.operation, bucket_of(problem).values}; }

std::uint64_t saturating_sum(std::uint64_t a, std::uint64_t b) {
  return a + std::min(b, std::numeric_limits<std::uint64_t>::max() - a);
}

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
    if (json.contains(kCalls)) calls_ = cache::total_at(json, kCalls);
    for (const auto& item : json.items()) {
      if (item.key() == kCalls) continue;
      const std::string place = concat("the field \"", excerpt(item.key()), "\"");
      fields_.emplace_back(item.key(),
                           cache::within(place, [&] { return values_of(item.value()); }));
      size_ *= fields_.back().second.size();
      check_problem_count(size_);
    }
  }

  [[nodiscard]] const std::string& operation() const { return operation_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::uint64_t calls() const { return calls_; }

  /// The first field varies fastest.
  [[nodiscard]] std::vector<Problem> problems(Operations operations) const {
    std::vector<Problem> problems(size_, first(operations));
    std::size_t period = 1;
    for (const auto& [field, values] : lists(*problems.front().operation)) {
      for (std::size_t i = 0; i < size_; ++i)
        problems[i].values[field] = values[i / period % values.size()];
      period *= values.size();
    }
    return problems;
  }

  /// It does not write out the combinations, which may be many.
  [[nodiscard]] bool covers(const Problem& bucket) const {
    if (operation_ != bucket.operation->name()) return false;
    Problem nearest = first({&bucket.operation, 1});
    for (const auto& [field, values] : lists(*bucket.operation)) {
      const bool rounds = bucket.operation->fields()[field].kind == Field::Kind::count;
      for (const std::int64_t value : values) {
        if ((rounds ? ceil_power_of_two(value) : value) == bucket.values[field])
          nearest.values[field] = value;
      }
    }
    return bucket_of(nearest) == bucket;
  }

 private:
  [[nodiscard]] Problem first(Operations operations) const {
    Json object;
    for (const auto& [name, values] : fields_) object[name] = values.front();
    return problem_from_json(cache::to_text(object), operations);
  }

  /// The position and the values of each field that has several.
  [[nodiscard]] std::vector<std::pair<std::size_t, std::vector<std::int64_t>>> lists(
      const Operation& operation) const {
    const std::array known{&operation};
    const std::span<const Field> fields = operation.fields();
    std::vector<std::pair<std::size_t, std::vector<std::int64_t>>> found;
    for (const auto& [name, values] : fields_) {
      if (values.size() == 1) continue;
      auto& [field, numbers] = found.emplace_back();
      field =
          static_cast<std::size_t>(std::ranges::find(fields, name, &Field::name) - fields.begin());
      for (const Json& value : values) {
        const Json alone{{"op", operation_}, {name, value}};
        numbers.push_back(problem_from_json(cache::to_text(alone), known).values[field]);
      }
    }
    return found;
  }

  std::string operation_;
  std::vector<std::pair<std::string, std::vector<Json>>> fields_;
  std::size_t size_ = 1;
  std::uint64_t calls_ = 0;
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
  if (document.contains("records"))
    fail(ErrorCode::invalid_argument, "it holds tuning records, but a workload is needed");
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

/// The number after "calls" in each entry of a text that is known to parse. Empty if there is none.
std::vector<std::string_view> texts_of_calls(std::string_view text) {
  std::vector<std::string_view> found;
  std::string_view last_string;
  bool is_next = false;
  int objects = 0;  // That are open: the document, an entry, a range.
  for (std::size_t at = 0; at < text.size(); at += token_length(text.substr(at))) {
    const char first = text[at];
    objects += first == '{' ? 1 : 0;
    if (first == '{' && objects == 2) found.emplace_back();
    if (first == '}') --objects;
    if (first == '"') last_string = text.substr(at + 1, token_length(text.substr(at)) - 2);
    if (first == ':') is_next = objects == 2 && lower_case(last_string) == kCalls;
    if (is_next && (first == '-' || (first >= '0' && first <= '9'))) {
      found.back() = text.substr(at, text.find_first_not_of("0123456789.eE+-", at) - at);
      is_next = false;
    }
  }
  return found;
}

std::string entry_of(const Problem& problem, std::uint64_t calls) {
  Json entry = Json::parse(to_minimal_json(problem));
  entry[kCalls] = calls;
  return cache::to_text(entry);
}

std::string empty_workload() { return cache::list_document(kFormat, "problems", {}); }

/// Every combination of some values of each field.
struct Product {
  const Operation* operation;
  std::vector<std::vector<std::int64_t>> values;
};

/// Joins those that are alike in all but one field.
void join_along(std::size_t field, std::vector<Product>& products) {
  std::map<std::pair<const Operation*, std::vector<std::int64_t>>, std::size_t> places;
  std::vector<Product> joined;
  for (Product& product : products) {
    std::vector<std::int64_t> others;
    for (std::size_t i = 0; i < product.values.size(); ++i) {
      // A list cannot say "no code".
      if (i == field && product.operation->fields()[i].kind != Field::Kind::code) continue;
      others.push_back(std::ssize(product.values[i]));
      others.insert(others.end(), product.values[i].begin(), product.values[i].end());
    }
    const auto [place, is_new] =
        places.try_emplace({product.operation, std::move(others)}, joined.size());
    if (is_new) {
      joined.push_back(std::move(product));
    } else if (field < product.values.size() &&
               product.values[field] != joined[place->second].values[field]) {
      std::ranges::copy(product.values[field],
                        std::back_inserter(joined[place->second].values[field]));
    }
  }
  products = std::move(joined);
}

std::string entry_of(const Product& product) {
  Problem problem{product.operation};
  for (const auto& values : product.values) problem.values.push_back(values.front());
  const Json first = Json::parse(to_minimal_json(problem));
  Json entry{{"op", product.operation->name()}};
  for (std::size_t i = 0; const Field& field : product.operation->fields()) {
    const std::string name(field.name);
    if (product.values[i].size() > 1) {
      for (const std::int64_t value : product.values[i]) {
        problem.values[i] = value;
        entry[name].push_back(Json::parse(to_json(problem)).at(name));
      }
    } else if (first.contains(name)) {
      entry[name] = first[name];
    }
    ++i;
  }
  return cache::to_text(entry);
}

}  // namespace

Workload parse_with_calls(std::string_view text, Operations operations) {
  Workload workload;
  std::map<BucketKey, std::size_t> places;
  for_each_entry(text, [&](const Entry& entry) {
    for (Problem& problem : entry.problems(operations)) {
      const auto [place, is_new] = places.try_emplace(key_of(problem), places.size());
      if (is_new) {
        workload.problems.push_back(std::move(problem));
        workload.calls.push_back(0);
      }
      workload.calls[place->second] = saturating_sum(workload.calls[place->second], entry.calls());
    }
  });
  return workload;
}

std::vector<Problem> parse_workload(std::string_view text, Operations operations) {
  return parse_with_calls(text, operations).problems;
}

std::vector<Problem> read_workload(const std::filesystem::path& path, Operations operations) {
  const std::string text = cache::read_user_file(path, kMaxWorkloadBytes);
  return cache::within(path.string(), [&] { return parse_workload(text, operations); });
}

Workload read_workload_to_run(const std::filesystem::path& path, const Settings& settings) {
  const std::string text = cache::read_user_file(path, kMaxWorkloadBytes);
  Workload workload =
      cache::within(path.string(), [&] { return parse_with_calls(text, operations()); });
  if (!settings.allow_code && std::ranges::any_of(workload.problems, has_code)) {
    fail(ErrorCode::invalid_argument, path.string(),
         " holds C++ code, which would be compiled and run; if you trust it, give --allow-code or "
         "set STRUCTJIT_ALLOW_CODE=on");
  }
  return workload;
}

std::vector<Problem> parse_workload_entry(std::string_view text, Operations operations) {
  return without_repeats(cache::within(
      excerpt(text), [&] { return Entry(parse_in_lower_case(text)).problems(operations); }));
}

std::vector<Problem> without_repeats(std::span<const Problem> problems) {
  std::set<BucketKey> buckets;
  std::vector<Problem> kept;
  for (const Problem& problem : problems) {
    if (buckets.insert(key_of(problem)).second) kept.push_back(problem);
  }
  check_problem_count(kept.size());
  return kept;
}

std::vector<Problem> with_descendants(std::vector<Problem> problems) {
  for (std::size_t i = 0; i < problems.size(); ++i) {
    std::ranges::move(problems[i].operation->children(bucket_of(problems[i])),
                      std::back_inserter(problems));
  }
  return without_repeats(problems);
}

std::string to_workload(std::span<const Problem> problems) {
  std::vector<Product> products;
  std::set<std::size_t> varying;
  std::map<const Operation*, const Problem*> firsts;
  for (const Problem& problem : problems) {
    const Problem& first = *firsts.try_emplace(problem.operation, &problem).first->second;
    Product& product = products.emplace_back(Product{problem.operation, {}});
    for (std::size_t i = 0; i < problem.values.size(); ++i) {
      product.values.push_back({problem.values[i]});
      if (problem.values[i] != first.values[i]) varying.insert(i);
    }
  }
  for (const std::size_t field : varying) join_along(field, products);
  std::vector<std::string> lines(products.size());
  std::ranges::transform(products, lines.begin(), [](const Product& own) { return entry_of(own); });
  return cache::list_document(kFormat, "problems", lines);
}

std::string with_problem(std::string_view text, const Problem& problem) {
  if (text.empty()) return with_problem(empty_workload(), problem);
  // The engine knows only this operation, so the others' entries are just counted.
  const Problem bucket = bucket_of(problem);
  bool is_covered = false;
  const std::size_t count =
      for_each_entry(text, [&](const Entry& entry) { is_covered |= entry.covers(bucket); });
  if (is_covered) return std::string(text);
  check_problem_count(count + 1);
  return with_last_item(text, entry_of(problem, 0));
}

std::string with_calls(std::string_view text, const Workload& more) {
  if (text.empty()) return with_calls(empty_workload(), more);
  std::map<BucketKey, std::uint64_t> pending;
  std::map<std::string_view, const Operation*> known;
  for (std::size_t i = 0; const Problem& problem : more.problems) {
    pending[key_of(problem)] += more.calls[i++];
    known.emplace(problem.operation->name(), problem.operation);
  }

  std::vector<std::pair<std::size_t, std::uint64_t>> totals;  // By the entry's position.
  std::vector<std::string_view> numbers;
  std::size_t position = 0;
  std::size_t count = for_each_entry(text, [&](const Entry& entry) {
    // Only now is the text known to parse.
    if (position == 0) numbers = texts_of_calls(text);
    const auto operation = known.find(entry.operation());
    if (entry.size() == 1 && operation != known.end() && !numbers.at(position).empty()) {
      if (const auto added =
              pending.extract(key_of(entry.problems({&operation->second, 1}).front())))
        totals.emplace_back(position, saturating_sum(entry.calls(), added.mapped()));
    }
    ++position;
  });

  std::string edited;
  std::size_t copied = 0;
  for (const auto& [entry, total] : totals) {
    const auto start = static_cast<std::size_t>(numbers[entry].data() - text.data());
    edited += concat(text.substr(copied, start - copied), total);
    copied = start + numbers[entry].size();
  }
  edited += text.substr(copied);
  for (const Problem& problem : more.problems) {
    if (const auto added = pending.extract(key_of(problem))) {
      check_problem_count(++count);
      edited = with_last_item(edited, entry_of(problem, added.mapped()));
    }
  }
  return edited;
}

}  // namespace structjit
