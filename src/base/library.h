/* For libraries that few runs need, and so are loaded only then. */
#pragma once

#include <dlfcn.h>

#define LOOK_UP(library, function) ((__typeof__(&(function)))dlsym(library, #function))
