// `tenslet classify`, run as a user runs it. tests/oracle compares every kind of file with Pillow.
#include <png.h>
#include <nlohmann/json.hpp>

#include <tenslet/models/image_classifier.hpp>

#include "models/process.hpp"
#include "models/tiny_resnet.hpp"

namespace tenslet::testing {
namespace {

using Json = nlohmann::json;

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
  const std::vector<std::pair<std::string, std::string>> faults{
      {work / "absent.png", "cannot open it"},
      {work.path(), "cannot read it"},
      {work.write("empty.png", ""), "is empty"},
      {work.write("page.jpg", "<html>"), "is not a JPEG or PNG"},
      {work.write("cut.png", read_file(picture).substr(0, 200)), "cut short"},
      {work.write("cut.jpg", huge.substr(0, 9)), "cannot decode this JPEG"},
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

TEST_F(Classify, RefusesABadCommandLine) {
  EXPECT_EQ(classify({}).code, 2);
  EXPECT_EQ(classify({"--top", "0", picture}).code, 2);
}

}  // namespace
}  // namespace tenslet::testing
