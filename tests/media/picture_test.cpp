// tests/oracle compares many more kinds of file with Pillow.
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/media.hpp>

#include "media/ffmpeg_command.hpp"

namespace tenslet::testing {
namespace {

using namespace std::string_literals;
using Bytes = std::vector<std::uint8_t>;

class PictureFiles : public ::testing::Test {
 protected:
  Bytes read(const std::string& name) const { return media::read_picture(work / name).rgb; }

  Scratch work;
};

TEST_F(PictureFiles, WhatIsTransparentIsLaidOverWhite) {
  // Black that is opaque, transparent and half so, and a red that is mostly transparent.
  work.write("a.pam",
             "P7\nWIDTH 4\nHEIGHT 1\nDEPTH 4\nMAXVAL 255\nTUPLTYPE RGB_ALPHA\nENDHDR\n"
             "\0\0\0\xff\0\0\0\0\0\0\0\x80\xff\0\0\x33"s);
  ffmpeg(work, "-i a.pam a.png a.tiff a.bmp -lossless 1 a.webp");
  for (const char* name : {"a.pam", "a.png", "a.tiff", "a.bmp", "a.webp"}) {
    EXPECT_EQ(read(name), (Bytes{0, 0, 0, 255, 255, 255, 127, 127, 127, 255, 204, 204})) << name;
  }
}

TEST_F(PictureFiles, DeepSamplesGiveTheirEightBitTwin) {
  const Bytes expected{0, 0, 0, 51, 51, 51, 255, 255, 255};
  for (const std::string& file : {"P5 3 1 255\n\0\x33\xff"s, "P5 3 1 65535\n\0\0\x33\x33\xff\xff"s,
                                  "P5 3 1 4095\n\0\0\x03\x33\x0f\xff"s, "P2 3 1 5\n0 1 5\n"s}) {
    work.write("grey", file);
    EXPECT_EQ(read("grey"), expected) << file;
  }
}

TEST(To8Bits, FindsWhichValueIsWhite) {
  for (const float white : {1.0F, 255.0F, 65535.0F}) {
    const std::vector samples{-0.1F * white, 0.2F * white, 0.6F * white, NAN, INFINITY};
    EXPECT_EQ(media::to_8_bits(samples), (Bytes{0, 51, 153, 0, 255})) << white;
    EXPECT_EQ(media::to_8_bits(std::vector{0.2F * white, 1.1F * white}), (Bytes{51, 255}));
  }
  EXPECT_EQ(media::to_8_bits(std::vector{-1.0F, -0.6F, 1.0F}), (Bytes{0, 51, 255}));
  EXPECT_EQ(media::to_8_bits(std::vector{0.0F, 200.0F, 1000.0F}), (Bytes{0, 51, 255}));
  EXPECT_EQ(media::to_8_bits(std::vector{0.0F, 0.0F}), (Bytes{0, 0}));
}

TEST_F(PictureFiles, OneThatIsCutShortOrPastALimitIsRefusedInSilence) {
  ffmpeg(work, "-f lavfi -i testsrc=s=40x30:d=0.04 a.gif a.bmp a.ppm a.tiff a.webp a.png a.jpg");
  ::testing::internal::CaptureStderr();
  for (const char* name : {"a.gif", "a.bmp", "a.ppm", "a.tiff", "a.webp", "a.png", "a.jpg"}) {
    EXPECT_EQ(media::read_picture(work / name, 1200).width, 40);
    EXPECT_TRUE(contains(message_of<FileError>([&] { media::read_picture(work / name, 1199); }),
                         name + ": is 40 by 30 pixels, which is past the limit"s));
    const std::string whole = read_file(work / name);
    for (std::size_t length = 1; length + 40 < whole.size(); length += 97) {
      work.write("cut", whole.substr(0, length));
      EXPECT_THROW(read("cut"), FileError) << name << " at " << length;
    }
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace tenslet::testing
