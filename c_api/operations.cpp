// Failures, calls, and what the schemas say of them.

#include <deque>
#include <exception>
#include <map>

#include <structjit/call.hpp>
#include <structjit/deploy.hpp>
#include <structjit/diagnostics.hpp>

#include "c_api/status.hpp"
#include "core/locks.hpp"
#include "core/nvtx.hpp"
#include "runtime/ops/common/dense_copies.hpp"

using namespace structjit;
using namespace structjit::c_api;

namespace {

static_assert(SJ_DEVICE_ERROR == 1 + static_cast<int>(ErrorCode::device_error));
static_assert(SJ_E4M3 == static_cast<int>(DType::e4m3));
static_assert(SJ_CUDA == static_cast<int>(DeviceKind::cuda));

/// It has no destructor, so calls still work while a thread or the process exits.
struct Failure {
  std::array<char, 4096> message;
  std::exception_ptr* thrown;
};
thread_local Failure failure;

/// Frees a thread's last exception when the thread ends.
struct FailureOwner {
  ~FailureOwner() { delete std::exchange(failure.thrown, nullptr); }
};

void call(const Stream& stream, const char* operation, const sj_arg* args, std::size_t count) {
  const Function& function = function_named(&given(operation, "operation"));
  const NvtxRange range(function.name);
  Call bound(function, stream.device(), given(args, count, "args"), &stream);
  ops::common::run(bound);
}

/// An sj_parameter, and the texts that it points to.
struct Description {
  Description(const Function& function, std::size_t index) {
    constexpr std::array kTypes{"tensor", "flag",     "integer", "real",
                                "choice", "integers", "function"};
    const Function::Slot& slot = function.slots[index];
    const Parameter& own = slot.parameter;
    const bool is_index = own.holds == Holds::int32 || own.holds == Holds::boolean;
    needed_for = own.backward_users;
    choices = join(own.choices, " ");
    c = {slot.name.c_str(),
         own.role,
         is_index ? "indices" : kTypes.at(static_cast<std::size_t>(own.type)),
         own.is_required,
         own.has_gradient,
         needed_for.c_str(),
         choices.c_str(),
         {}};
    if (!own.has_default) return;
    c.default_value = own.type == Parameter::Type::real ? sj_real_arg(c.name, own.real)
                                                        : sj_integer_arg(c.name, own.integer);
  }

  std::string needed_for;
  std::string choices;
  sj_parameter c{};
};

const std::deque<Description>& descriptions_of(const Function& function) {
  struct Known {
    std::mutex mutex;
    std::map<const Function*, std::deque<Description>> by_function;
  };
  static constinit Lazy<Known> known;
  const GatedLock lock(known.get().mutex);
  std::deque<Description>& descriptions = known.get().by_function[&function];
  if (!descriptions.empty()) return descriptions;
  for (std::size_t slot = 0; slot < function.slots.size(); ++slot)
    if (!function.slots[slot].name.empty()) descriptions.emplace_back(function, slot);
  return descriptions;
}

}  // namespace

sj_status c_api::keep_failure() noexcept {
  thread_local const FailureOwner owner;
  delete std::exchange(failure.thrown,
                       new (std::nothrow) std::exception_ptr(std::current_exception()));
  const auto keep = [](std::string_view message, int status) {
    failure.message.at(message.copy(failure.message.data(), failure.message.size() - 1)) = 0;
    return static_cast<sj_status>(status);
  };
  try {
    throw;
  } catch (const Error& error) {
    return keep(error.what(), 1 + static_cast<int>(error.code()));
  } catch (const std::bad_alloc&) {
    return keep("the host is out of memory", SJ_OUT_OF_MEMORY);
  } catch (const std::exception& error) {
    return keep(error.what(), SJ_OTHER_ERROR);
  } catch (...) {
    return keep("a callback threw an exception", SJ_OTHER_ERROR);
  }
}

void detail::throw_last_error() {
  const std::unique_ptr<std::exception_ptr> thrown(std::exchange(failure.thrown, nullptr));
  if (!thrown) throw std::bad_alloc();
  std::rethrow_exception(*thrown);
}

const char* sj_error_message() { return failure.message.data(); }

const char* sj_version() { return version().data(); }  // NOLINT(bugprone-suspicious-*): a literal.

sj_status sj_call(const sj_stream* stream, const char* operation, const sj_arg* args,
                  size_t count) {
  return guarded([&] { call(stream_of(stream), operation, args, count); });
}

sj_status sj_prepare(const sj_stream* stream, const char* operation, const sj_arg* args,
                     size_t count) {
  return guarded([&] {
    prepare(stream_of(stream), [&](const Stream& own) { call(own, operation, args, count); });
  });
}

sj_status sj_warm_up(const sj_stream* stream, const char* workload, size_t* ready) {
  return guarded([&] {
    WarmUpReport report = warm_up(stream_of(stream), workload != nullptr ? workload : "");
    if (!report.ok()) {
      std::ranges::move(report.misses, std::back_inserter(report.mismatches));
      fail(ErrorCode::cache_miss, join(report.mismatches, "\n"));
    }
    if (ready != nullptr) *ready = report.ready;
  });
}

const char* sj_operation_name(size_t index) {
  const char* name = nullptr;
  guarded([&] {
    if (index < functions().size()) name = functions()[index]->name.c_str();
  });
  return name;
}

const sj_parameter* sj_operation_parameter(const char* operation, size_t index) {
  const sj_parameter* parameter = nullptr;
  guarded([&] {
    const auto& descriptions = descriptions_of(function_named(&given(operation, "operation")));
    if (index < descriptions.size()) parameter = &descriptions[index].c;
  });
  return parameter;
}
