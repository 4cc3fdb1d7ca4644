#include "backends/webgpu/plan/template.hpp"

#include <gtest/gtest.h>

#include <array>

#include <tenslet/error.hpp>

namespace tenslet::webgpu {
namespace {

std::string rendered(std::string_view text, std::string_view library = "") {
  const std::array<ShaderFile, 2> files{{{"main", text}, {"library", library}}};
  try {
    return render("main", {{"n", 2}, {"words", "x y"}, {"x.size", 7}, {"y.size", 9}}, files);
  } catch (const DeviceError& error) {
    return error.what();
  }
}

TEST(Templates, ComputeAsCDoes) {
  EXPECT_EQ(rendered("${1 + n * 3} ${(1 + n) * 3} ${9 - 4 - 1} ${1 << n + 1} ${7 / n % n}"),
            "7 9 4 8 1\n");
  EXPECT_EQ(rendered(R"(${n <= 2 && !(n < 2)} ${words == "x" || n != 2})"), "1 0\n");
}

TEST(Templates, LoopOverNumbersAndWords) {
  EXPECT_EQ(rendered("#for w in words\n  #for i in n\n${w}${i + ${w}.size}\n  #end\n#end\n"),
            "x7\nx8\ny9\ny10\n");
}

TEST(Templates, ReadOnlyTheBranchThatIsTaken) {
  EXPECT_EQ(
      rendered("#if n == 1\n${unset}\n#elif n == 2\n#if 0\nno\n#else\nyes\n#end\n#else\nno\n#end"),
      "yes\n");
}

TEST(Templates, IncludeALibraryOnceAndAMacroEachTime) {
  EXPECT_EQ(rendered("#include \"library\"\n#include \"library\"\n#include \"library\" n = 5\n${n}",
                     "// A comment.\n#let n = n + 1\n${n}"),
            "3\n6\n2\n");
}

TEST(Templates, MistakesArePlaced) {
  EXPECT_EQ(rendered("\n#include \"library\"", "\n\n${unset}"),
            "webgpu: library:3: unset is not set");
  EXPECT_EQ(rendered("#if n\n"), "webgpu: main:1: it has no #end");
  EXPECT_EQ(rendered("#end"), "webgpu: main:1: stray #end");
  EXPECT_EQ(rendered("${n / 0}"), "webgpu: main:1: division by zero");
  EXPECT_EQ(rendered("${n n}"), "webgpu: main:1: did not expect n");
  EXPECT_EQ(rendered("#include \"other\""), "webgpu: there is no shader other");
}

}  // namespace
}  // namespace tenslet::webgpu
