#include "autotune/report/csv.hpp"

#include <array>

#include "autotune/report/wording.hpp"
#include "core/text.hpp"

namespace structjit::report {
namespace {

constexpr std::string_view kHeader =
    "device,model,task,size,batch,variant,tier,limit,status,seconds,timings,error,"
    "error_bound,training_steps,parameters,memory_bytes,note\r\n";

/// An apostrophe goes before whatever would start a formula. In some locales a semicolon ends a
/// field even inside quotes, so what follows one counts as a start too.
std::string text_field(std::string_view text) {
  constexpr std::string_view kFormulaSigns = "=+-@";
  std::string field = "\"";
  bool at_start = true;
  for (const char letter : printable(text)) {
    if (at_start && kFormulaSigns.find(letter) != std::string_view::npos) field += '\'';
    if (letter == '"') field += '"';
    field += letter;
    at_start = letter == ';' || (at_start && (letter == ' ' || letter == '"'));
  }
  return field + '"';
}

std::string number_field(std::optional<double> value) { return value ? concat(*value) : ""; }

}  // namespace

bool is_own_csv(std::string_view file) { return file.starts_with(kHeader); }

std::string to_csv(const Report& report) {
  std::string text(kHeader);
  for (const Row& row : report.rows) {
    const auto fields = std::to_array<std::string>(
        {text_field(row.cell.device), text_field(row.cell.model), text_field(row.cell.task),
         concat(row.cell.size), concat(row.cell.batch), text_field(row.variant),
         text_field(row.tier), row.limit ? "true" : "false", text_field(name_of(row.status)),
         number_field(row.seconds), concat(row.timings), number_field(row.error),
         number_field(row.error_bound), concat(row.training_steps), concat(row.parameters),
         concat(row.memory_bytes), text_field(row.note)});
    text += join(fields, ",") + "\r\n";
  }
  return text;
}

}  // namespace structjit::report
