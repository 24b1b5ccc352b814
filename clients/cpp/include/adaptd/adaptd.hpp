// The C++ client of adaptd. See docs/cpp.md.
#pragma once

#include "adaptd/client.hpp"
