#pragma once

#include <new>
#include <span>

#include <structjit/error.hpp>

#include "autotune/report/report.hpp"
#include "core/text.hpp"

namespace structjit::sweep {

inline void mark_failed(report::Row& row, std::string_view reason) {
  row.status = report::Status::failed;
  row.seconds.reset();
  row.memory_bytes = 0;  // It may count only some of the tensors.
  row.note = excerpt(reason);
}

/// If `work` fails, so do the rows. A missing device or compiler would fail every row of a sweep,
/// so that Error is passed on.
template <class Work>
void record_failure(std::span<report::Row> rows, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unavailable) throw;
    for (report::Row& row : rows) mark_failed(row, error.what());
  } catch (const std::bad_alloc&) {
    for (report::Row& row : rows) mark_failed(row, "the host ran out of memory");
  }
}

}  // namespace structjit::sweep
