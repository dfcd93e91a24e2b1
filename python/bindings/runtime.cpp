// Errors, settings, counters and warming up.

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <structjit/deploy.hpp>
#include <structjit/diagnostics.hpp>
#include <structjit/error.hpp>
#include <structjit/settings.hpp>

#include "python/bindings/parts.hpp"
#include "python/bindings/without_gil.hpp"

namespace structjit::python {
namespace {

namespace nb = nanobind;

// It lives as long as the process.
PyObject* error_class = nullptr;

PyObject* class_for(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
    case ErrorCode::unsupported_layout: return PyExc_ValueError;
    case ErrorCode::invalid_type: return PyExc_TypeError;
    default: return error_class;
  }
}

void bind_errors(nb::module_& module) {
  error_class = PyErr_NewExceptionWithDoc(
      "_native.Error", "A missing back end, a failed compile, a cache miss or a failing device.",
      PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error_class);

  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const FileError& error) {
      // OSError makes itself a FileNotFoundError, or whichever class the number has.
      const nb::object message = nb::steal(PyUnicode_FromFormat("%s", error.what()));
      PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.cause().value(), message).ptr());
    } catch (const Error& error) {
      // A message may quote a path, which need not be UTF-8.
      PyErr_Format(class_for(error.code()), "%s", error.what());
    }
  });
}

void bind_settings(nb::module_& module) {
  nb::enum_<TuneMode>(module, "TuneMode")
      .value("off", TuneMode::off)
      .value("quick", TuneMode::quick)
      .value("full", TuneMode::full);
  nb::class_<Settings>(module, "Settings")
      .def_rw("cache_dir", &Settings::cache_dir)
      .def_rw("cache_max_bytes", &Settings::cache_max_bytes)
      .def_rw("jit", &Settings::jit)
      .def_rw("tune", &Settings::tune)
      .def_rw("allow_code", &Settings::allow_code)
      .def_rw("deterministic", &Settings::deterministic)
      .def_rw("num_threads", &Settings::num_threads)
      .def_rw("nvrtc_library", &Settings::nvrtc_library)
      .def_rw("bundles", &Settings::bundles)
      .def_rw("record_file", &Settings::record_file);
  module.def("settings", settings);
  module.def("set_settings", set_settings);
}

void bind_diagnostics(nb::module_& module) {
  nb::enum_<LogLevel>(module, "LogLevel")
      .value("debug", LogLevel::debug)
      .value("info", LogLevel::info)
      .value("warning", LogLevel::warning)
      .value("error", LogLevel::error)
      .value("off", LogLevel::off);
  nb::class_<Stats>(module, "Stats")
      .def_ro("compiles", &Stats::compiles)
      .def_ro("disk_hits", &Stats::disk_hits)
      .def_ro("tunings", &Stats::tunings)
      .def_ro("record_hits", &Stats::record_hits)
      .def_ro("bundle_hits", &Stats::bundle_hits)
      .def_ro("fallbacks", &Stats::fallbacks);
  module.def("set_log_level", set_log_level);
  module.def("stats", stats);
  module.def("version", version);
}

void bind_deployment(nb::module_& module) {
  nb::class_<WarmUpReport>(module, "WarmUpReport")
      .def_ro("ready", &WarmUpReport::ready)
      .def_ro("misses", &WarmUpReport::misses)
      .def_ro("mismatches", &WarmUpReport::mismatches);
  module.def("warm_up", warm_up, ReleasesGil());
  module.def("flush_recording", flush_recording);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  bind_errors(module);
  bind_settings(module);
  bind_diagnostics(module);
  bind_deployment(module);
}

}  // namespace structjit::python
