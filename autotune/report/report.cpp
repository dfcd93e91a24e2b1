#include "autotune/report/report.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/text.hpp"

namespace structjit::report {
namespace {

using namespace cache;

constexpr int kFormat = 1;
constexpr std::size_t kMaxReportBytes = std::size_t{256} << 20;

/// In the order of Status. These spellings are stored in files.
constexpr std::array<std::string_view, 3> kStatusNames{"ok", "inaccurate", "failed"};

std::optional<double> amount_or_null_at(const Json& object, const char* name) {
  if (object.contains(name) && object.at(name).is_null()) return {};
  return amount_at(object, name);
}

Status status_at(const Json& object, const char* name) {
  const std::string given = text_at(object, name);
  const auto* found = std::ranges::find(kStatusNames, given);
  if (found == kStatusNames.end()) {
    fail(ErrorCode::invalid_argument, "\"", name, "\" is \"", excerpt(given),
         "\", but must be one of ", join(kStatusNames, ", "));
  }
  return static_cast<Status>(found - kStatusNames.begin());
}

void enforce_bound(Row& row) {
  if (row.status == Status::ok && (!row.error || *row.error > row.error_bound))
    row.status = Status::inaccurate;
}

Json describe(const Run& run) {
  return {
      {"library_version", run.library_version}, {"command", run.command}, {"seconds", run.seconds}};
}

Json describe(const Row& row) {
  return {{"device", row.cell.device},
          {"model", row.cell.model},
          {"task", row.cell.task},
          {"size", row.cell.size},
          {"batch", row.cell.batch},
          {"variant", row.variant},
          {"tier", row.tier},
          {"limit", row.limit},
          {"status", name_of(row.status)},
          {"seconds", or_null(row.seconds)},
          {"timings", row.timings},
          {"error", or_null(row.error)},
          {"error_bound", row.error_bound},
          {"training_steps", row.training_steps},
          {"parameters", row.parameters},
          {"memory_bytes", row.memory_bytes},
          {"note", row.note}};
}

Run run_from(const Json& json) {
  return {text_at(json, "library_version"), text_at(json, "command"), seconds_at(json, "seconds")};
}

Row row_from(const Json& json) {
  const Cell cell{text_at(json, "device"), text_at(json, "model"), text_at(json, "task"),
                  count_at(json, "size"), count_at(json, "batch")};
  Row row{.cell = cell,
          .variant = text_at(json, "variant"),
          .tier = text_at(json, "tier"),
          .limit = flag_at(json, "limit"),
          .status = status_at(json, "status"),
          .seconds = amount_or_null_at(json, "seconds"),
          .timings = count_at(json, "timings"),
          .error = amount_or_null_at(json, "error"),
          .error_bound = amount_at(json, "error_bound"),
          .training_steps = count_at(json, "training_steps"),
          .parameters = total_at(json, "parameters"),
          .memory_bytes = total_at(json, "memory_bytes"),
          .note = text_at(json, "note")};
  // No call takes no time, and such a row would beat all the others.
  if (row.seconds == 0) row.seconds.reset();
  enforce_bound(row);
  return row;
}

/// A JSON list with one item on each line.
template <class Item>
std::string list_text(const std::vector<Item>& items) {
  std::vector<std::string> lines(items.size());
  std::ranges::transform(items, lines.begin(),
                         [](const Item& item) { return "\n  " + to_text(describe(item)); });
  return concat("[", join(lines, ","), "\n]");
}

template <class Item>
std::vector<Item> items_at(const Json& document, const char* name, Item (*read)(const Json&)) {
  std::vector<Item> items;
  for (const Json& json : list_at(document, name)) {
    const std::string place = concat("entry ", items.size() + 1, " of \"", name, "\"");
    items.push_back(within(place, [&] { return read(json); }));
  }
  return items;
}

/// Items are the same if the file would hold the same text for them.
template <class Item>
void update(std::vector<Item>& held, const std::vector<Item>& fresh,
            const std::vector<Item>& outdated) {
  std::set<std::string> rewritten;
  for (const auto* items : {&fresh, &outdated}) {
    for (const Item& item : *items) rewritten.insert(to_text(describe(item)));
  }
  std::erase_if(held,
                [&](const Item& item) { return rewritten.contains(to_text(describe(item))); });
  held.insert(held.end(), fresh.begin(), fresh.end());
}

}  // namespace

std::string_view name_of(Status status) {
  return kStatusNames.at(static_cast<std::size_t>(status));
}

void Row::judge(double measured_error) {
  error = std::isfinite(measured_error) ? std::optional(measured_error) : std::nullopt;
  status = Status::ok;
  enforce_bound(*this);
}

void Report::merge(const Report& other) {
  runs.insert(runs.end(), other.runs.begin(), other.runs.end());
  rows.insert(rows.end(), other.rows.begin(), other.rows.end());
}

void Report::tighten(double error_bound) {
  for (Row& row : rows) {
    row.error_bound = std::min(row.error_bound, error_bound);
    enforce_bound(row);
  }
}

std::string to_json(const Report& report) {
  return concat("{\"format\": ", kFormat, ", \"runs\": ", list_text(report.runs),
                ", \"rows\": ", list_text(report.rows), "}\n");
}

Report parse_report(std::string_view text) {
  const Json document = parse_document(text, kFormat);
  return {items_at(document, "runs", run_from), items_at(document, "rows", row_from)};
}

Report read_report(const std::filesystem::path& path) {
  const std::string text = read_user_file(path, kMaxReportBytes);
  return within(path.string(), [&] { return parse_report(text); });
}

void add_to_report(const std::filesystem::path& path, const Report& report,
                   const Report& outdated) {
  // Reading may change a row, so these are compared as they would be read.
  const Report fresh = parse_report(to_json(report));
  const Report gone = parse_report(to_json(outdated));
  update_user_file(path, kMaxReportBytes, [&](std::string_view earlier) {
    Report held = within(concat(path.string(), " will not be written over as a sweep's report"),
                         [&] { return earlier.empty() ? Report() : parse_report(earlier); });
    update(held.runs, fresh.runs, gone.runs);
    update(held.rows, fresh.rows, gone.rows);
    return to_json(held);
  });
}

}  // namespace structjit::report
