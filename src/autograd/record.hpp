// What an operation of the library needs for its gradient: `record`, and the histories beneath it.
#pragma once

#include <tenslet/autograd.hpp>

#include "tensor/history.hpp"
