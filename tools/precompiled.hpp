// The standard headers that most sources include. clang-tidy runs without them, and so still finds
// a source that lacks an include.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#ifdef GTEST_HAS_PTHREAD
#include <random>
#include <thread>

#include <gtest/gtest.h>
#endif
