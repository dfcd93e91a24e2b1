#include <nlohmann/json.hpp>

#include <structjit/diagnostics.hpp>

#include "autotune/cli/commands.hpp"
#include "cache/document.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::cli {
namespace {

using cache::Json;

/// What `describe` returns, or else why it cannot.
template <class Describe>
Json or_why_not(Json known, const Describe& describe) {
  try {
    known.update(describe());
  } catch (const Error& error) {
    known["unavailable"] = error.what();
  }
  return known;
}

Json describe_device(Device device) {
  return or_why_not({{"device", to_string(device)}}, [&] {
    const DeviceInfo info = device_info(device);
    Json found{{"model", info.model},
               {"architecture", info.architecture},
               {"processors", info.processors}};
    if (const int driver = backend_of(device).target().driver_version; driver > 0) {
      found["driver"] = version_text(driver);
    }
    return found;
  });
}

Json describe_devices() {
  Json devices = Json::array();
  const Json gpus = or_why_not({{"device", "cuda"}}, [&] {
    for (int index = 0; index < cuda::device_count(); ++index) {
      devices.push_back(describe_device(Device::cuda(index)));
    }
    return Json::object();
  });
  if (gpus.contains("unavailable")) devices.push_back(gpus);
  devices.push_back(describe_device(Device::cpu()));
  return devices;
}

/// A compiler counts as present once it has compiled something.
Json describe_compiler(std::string_view name, const Target& target) {
  return or_why_not({{"compiler", name}}, [&] {
    const Binary binary =
        compile(compile_job({"nothing", ""}, target), target, settings().nvrtc_library);
    return Json{{"version", version_text(binary.compiler_version)}};
  });
}

Json describe_compilers() {
  // Which NVRTC is taken depends on the driver.
  const Device best = best_device();
  const Target gpu = best == Device::cpu() ? named_target("sm_80") : backend_of(best).target();
  return {describe_compiler("NVRTC", gpu), describe_compiler("LLVM", named_target("x86-64-v2"))};
}

Json describe_cache() {
  const cache::Store& store = default_session().store();
  const std::vector<cache::StoredFile> kernels = store.list(cache::Shelf::kernels);
  std::uint64_t bytes = 0;
  for (const cache::StoredFile& file : kernels) bytes += file.bytes;
  const Json contents{{"folder", settings().cache_dir},
                      {"kernels", kernels.size()},
                      {"bytes", bytes},
                      {"max_bytes", settings().cache_max_bytes},
                      {"records", store.list(cache::Shelf::records).size()}};
  return or_why_not(contents, [] {
    check_cache();
    return Json::object();
  });
}

Json describe_bundles() {
  Json bundles = Json::array();
  for (const std::string& folder : settings().bundles) {
    bundles.push_back(or_why_not({{"bundle", folder}}, [&] {
      const cache::Manifest manifest = cache::Bundle(folder).manifest();
      return Json{{"library_version", manifest.library_version},
                  {"targets", Json::parse(to_json(manifest))["targets"]},
                  {"kernels", manifest.kernels.size()},
                  {"records", manifest.records.size()}};
    }));
  }
  return bundles;
}

std::string bundle_text(const Json& bundle) {
  std::vector<std::string> targets;
  for (const Json& target : bundle["targets"]) {
    const int driver = target["minimum_driver"];
    targets.push_back(target.value("name", "") +
                      (driver > 0 ? " from " + driver_text(driver) : ""));
  }
  return concat(counted(bundle["kernels"], "kernel"), " and ",
                counted(bundle["records"], "tuning record"), " by structjit ",
                bundle.value("library_version", ""), ", for ", join(targets, ", "));
}

std::string device_text(const Json& device) {
  const bool gpu = device.contains("driver");
  return concat(device.value("model", ""), ", ", device.value("architecture", ""), ", ",
                counted(device["processors"], gpu ? "multiprocessor" : "core"),
                gpu ? ", driver for CUDA " : "", device.value("driver", ""));
}

std::string cache_text(const Json& cache) {
  if (cache.value("folder", "").empty()) return "none: set STRUCTJIT_CACHE_DIR or HOME";
  return concat(cache.value("folder", ""), ": ", counted(cache["kernels"], "kernel"), " in ",
                bytes_text(cache["bytes"]), " of ", bytes_text(cache["max_bytes"]), ", ",
                counted(cache["records"], "tuning record"),
                cache.contains("unavailable") ? "; " : "", cache.value("unavailable", ""));
}

void print_as_table(const Json& facts) {
  std::vector<Row> rows{{"structjit", facts["version"]}};
  const auto add = [&](const Json& part, const char* name, const auto& text) {
    const std::string why_not = part.value("unavailable", "");
    rows.push_back({part[name], why_not.empty() ? text(part) : "unavailable: " + why_not});
  };
  for (const Json& device : facts["devices"]) add(device, "device", device_text);
  for (const Json& compiler : facts["compilers"]) {
    add(compiler, "compiler", [](const Json& found) { return found.value("version", ""); });
  }
  rows.push_back({"cache", cache_text(facts["cache"])});
  for (const Json& bundle : facts["bundles"]) {
    rows.push_back(
        {"bundle", concat(bundle.value("bundle", ""), ": ",
                          bundle.contains("unavailable") ? bundle.value("unavailable", "")
                                                         : bundle_text(bundle))});
  }
  print_table(rows);
}

}  // namespace

Status info(const Arguments& arguments) {
  const Json facts{{"version", version()},
                   {"devices", describe_devices()},
                   {"compilers", describe_compilers()},
                   {"cache", describe_cache()},
                   {"bundles", describe_bundles()}};
  if (arguments.json) {
    print_line(cache::to_text(facts, 2));
  } else {
    print_as_table(facts);
  }
  return Status::success;
}

}  // namespace structjit::cli
