#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

TEST_CASE("tool: an argument that it cannot honour is refused, with the cause") {
  const TemporaryFolder folder;
  const auto file = [&](const char* name, const char* text) {
    write_file(folder.path() / name, text);
    return concat(" '", (folder.path() / name).string(), "' ");
  };
  const std::string workload = file("w.json", R"({"problems": [{"op": "linear_recurrence"}]})");
  const std::string records = file("r.json", R"({"format": 1, "records": []})");
  const auto refused = [&](const std::string& arguments, const char* cause) {
    expect(tool(arguments, folder.path()), 2, {cause});
  };
  refused("", "subcommand");
  refused("tunes" + workload, R"("tunes" is no command)");
  refused("warm --strict ''", "workload: it is empty");
  refused("tune" + workload + "--output ''", "--output: it is empty");
  refused("inspect" + workload + "--target ''", "--target: it is empty");
  refused("cache prune --max-bytes -1", "at least 0");
  refused("cache prune --idle-days -1", "at least 0");
  refused("cache explain" + records, "it holds tuning records");
  refused("cache import" + workload, "it is a workload");
  refused("cache explain" + file("quotes.json", "{“problems”: []}"), "'{\uFFFD'");
  refused("warm " + folder.path().string(), "STRUCTJIT_BUNDLES");
  refused("preseed" + workload + "--target sm_90 --output /dev/null/b", "could not write");

  if (!stream_or_skip(DeviceKind::cpu)) return;
  refused("warm --strict" + file("none.json", R"({"problems": []})"), "no problems");
  expect(tool("tune" + workload, "/dev/null/cache"), 2, {"the records would be lost"});
  expect(tool("inspect" + workload + "--target native", folder.path()), 0, {"config"});
}
