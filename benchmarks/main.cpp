// Times the host side of the C++ calls, and their growth. See docs/performance/latency.md.

#include <CLI/CLI.hpp>
#include <cstdio>

#include <structjit/structjit.hpp>

#include "benchmarks/suites.hpp"

using namespace structjit;

int main(int argc, char** argv) try {
  CLI::App app("Times structjit's latency and growth. The exit status is 2 if a floor is missed.");
  std::string device_name;
  std::vector<std::string> rows;
  std::string first_call;
  app.add_option("--device", device_name, "The default is the best one")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("rows", rows, "The default is both")->check(CLI::IsMember({"latency", "growth"}));
  app.add_option("--first-call", first_call)->group("");
  CLI11_PARSE(app, argc, argv);

  const Device named = device_name == "cpu" ? Device::cpu() : Device::cuda();
  const Stream stream = Stream::create(device_name.empty() ? best_device() : named);
  if (!first_call.empty()) {
    benchmark::time_first_call(stream, first_call);
    return 0;
  }

  const auto wanted = [&](const std::string& row) {
    return rows.empty() || std::ranges::count(rows, row) > 0;
  };
  std::printf("%s\n", device_info(stream.device()).model.c_str());
  bool met = true;
  if (wanted("latency")) met &= benchmark::run_latency_rows(stream);
  if (wanted("growth")) met &= benchmark::run_growth_rows(stream);
  return met ? 0 : 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
