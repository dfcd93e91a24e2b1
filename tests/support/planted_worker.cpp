// A program with operations of its own. It tunes a workload of them, as its own worker:
//
//   structjit_planted_worker cpu|cuda WORKLOAD RECORDS

#include <cstdio>

#include "autotune/remote_bench.hpp"
#include "tests/support/affine.hpp"
#include "tests/support/planted.hpp"

using namespace structjit;

int main(int argc, char** argv) {
  static const Family kPlanted{{&testing::kPlanted}, {}};
  register_family(kPlanted);
  register_family(testing::kAffineFamily);
  if (serve_if_worker(argc, argv)) return 0;
  if (argc != 4) return 2;

  const Device device = std::string_view(argv[1]) == "cpu" ? Device::cpu() : Device::cuda();
  for (const TuneResult& result : tune_workload(device, argv[2], {.output = argv[3]})) {
    if (!result.faults.empty()) return 1;
    std::puts(result.config.c_str());
  }
}
