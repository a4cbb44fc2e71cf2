#pragma once

#include "cli/cli.h"

command_runner command_serve;
