// `tenslet classify`, run as a user runs it. tests/oracle compares every kind of file with Pillow.
#include <png.h>
#include <zlib.h>
#include <nlohmann/json.hpp>

#include <tenslet/models/image_classifier.hpp>

#include "models/process.hpp"
#include "models/tiny_resnet.hpp"

namespace tenslet::testing {
namespace {

using Json = nlohmann::json;

/// A PNG file whose header claims another size.
std::string with_size(std::string file, png_uint_32 width, png_uint_32 height) {
  constexpr int name_and_fields = 17;
  auto* header = reinterpret_cast<png_bytep>(&file[file.find("IHDR")]);
  png_save_uint_32(header + 4, width);
  png_save_uint_32(header + 8, height);
  png_save_uint_32(header + name_and_fields, crc32(0, header, name_and_fields));
  return file;
}

class Classify : public ::testing::Test {
 protected:
  static constexpr int width = 30;
  static constexpr int height = 20;

  Classify() {
    write_tiny_resnet(model);
    for (std::size_t at = 0; at < rgb.size(); ++at)
      rgb[at] = static_cast<std::uint8_t>(at * at / 97);
    png_image image{
        .version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = PNG_FORMAT_RGB};
    EXPECT_TRUE(png_image_write_to_file(&image, picture.c_str(), 0, rgb.data(), 0, nullptr));
  }

  Outcome classify(Strings arguments) const {
    arguments.insert(arguments.begin(), {"classify", "--device", "cpu", "--model", model.path()});
    return Process(work, arguments).finish();
  }

  Scratch model;
  Scratch work;
  std::vector<std::uint8_t> rgb = std::vector<std::uint8_t>(std::size_t{3} * width * height);
  /// Its name is no guide to its contents.
  std::string picture = work / "picture.JPG";
};

TEST_F(Classify, GivesWhatTheLibraryDoes) {
  const Outcome outcome = classify({"--json", "--top", "2", picture});
  ASSERT_EQ(outcome.code, 0) << outcome.err;
  const Json image = Json::parse(outcome.out).at("images").at(0);
  EXPECT_EQ(image.at("file"), picture);
  Json expected;
  const models::ImageClassifier classifier((models::Checkpoint(model.path())));
  for (const auto& [index, label, score] : classifier.classify({rgb, width, height}, 2)) {
    expected.push_back({{"index", index}, {"label", label}, {"score", score}});
  }
  EXPECT_EQ(image.at("labels"), expected);
}

TEST_F(Classify, PrintsLabelsAsText) {
  const Outcome outcome = classify({picture});
  EXPECT_EQ(outcome.code, 0);
  EXPECT_TRUE(outcome.out.starts_with(picture + "\n"));
  EXPECT_TRUE(contains(outcome.out, "%  cat\n"));
  EXPECT_EQ(outcome.out.find('\x1b'), std::string::npos);
}

TEST_F(Classify, NamesEachBadFileAndRunsTheOthers) {
  using namespace std::string_literals;
  // The start of a JPEG, a frame of 60,000 by 60,000 grey pixels, and the start of a scan.
  const std::string huge =
      "\xff\xd8\xff\xc0\0\x0b\x08\xea\x60\xea\x60\x01\x01\x11\0\xff\xda\0\x08\x01\x01\0\0\x3f\0"s;
  // The same, of 15,000 by 15,000.
  const std::string hollow = std::string(huge).replace(7, 4, "\x3a\x98\x3a\x98");
  const std::vector<std::pair<std::string, std::string>> faults{
      {work / "absent.png", "cannot open it"},
      {model.path(), "holds no pictures"},
      {work.write("empty.png", ""), "is empty"},
      {work.write("page.jpg", "<html>"), "is not a JPEG, PNG, WebP"},
      {work.write("cut.png", read_file(picture).substr(0, 200)), "cut short"},
      {work.write("cut.jpg", huge.substr(0, 9)), "cannot decode this JPEG"},
      {work.write("hollow.jpg", hollow), "more than its 25 bytes can hold"},
      {work.write("hollow.png", with_size(read_file(picture), 15'000, 15'000)), "bytes can hold"},
      {work.write("thread.png", with_size(read_file(picture), 1, 1'000'001)), "1000000 to a side"},
      {work.write("huge.jpg", huge), "past the limit of 250 million"}};
  Strings arguments{"--json"};
  for (const auto& [file, cause] : faults) arguments.insert(arguments.end(), {file, picture});

  const Outcome outcome = classify(arguments);
  EXPECT_EQ(outcome.code, 1);
  const Json images = Json::parse(outcome.out).at("images");
  ASSERT_EQ(images.size(), 2 * faults.size());
  for (std::size_t at = 0; at < faults.size(); ++at) {
    const std::string error = images[2 * at].at("error");
    EXPECT_TRUE(error.starts_with(faults[at].first + ": ")) << error;
    EXPECT_TRUE(contains(error, faults[at].second));
    EXPECT_TRUE(contains(outcome.err, error));
    EXPECT_EQ(images[2 * at + 1].at("labels").size(), 3);
  }
}

TEST_F(Classify, ReadsAPictureThatPacksAsTightlyAsAnyCan) {
  constexpr png_uint_32 side = 2000;
  const std::vector<std::uint8_t> black(std::size_t{side} * side);
  png_image image{
      .version = PNG_IMAGE_VERSION, .width = side, .height = side, .format = PNG_FORMAT_GRAY};
  ASSERT_TRUE(png_image_write_to_file(&image, picture.c_str(), 0, black.data(), 0, nullptr));
  ASSERT_LT(fs::file_size(picture), black.size() / 950);
  EXPECT_EQ(classify({picture}).err, "");
}

TEST_F(Classify, TakesNoMemoryForAChunkThatIsNotThere) {
  const std::int64_t usual = classify({picture}).peak_bytes;
  const std::string whole = read_file(picture);
  for (const char* name : {"eXIf", "sPLT", "pCAL", "sCAL"}) {
    const std::string claim = whole.substr(0, whole.find("IDAT") - 4) + "\x40\1\1\1" + name;
    const Outcome outcome = classify({work.write("claim.png", claim)});
    EXPECT_TRUE(contains(outcome.err, "cut short"));
    EXPECT_LT(outcome.peak_bytes, usual + 100'000'000) << name;
  }
}

TEST_F(Classify, RefusesABadCommandLine) {
  EXPECT_EQ(classify({}).code, 2);
  EXPECT_EQ(classify({"--top", "0", picture}).code, 2);
}

}  // namespace
}  // namespace tenslet::testing
