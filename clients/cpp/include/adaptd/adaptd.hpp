// The C++ client of adaptd. See docs/clients.md.
#pragma once

#include "adaptd/client.hpp"
