/* What a writable root has changed, as the tar of an image's layer. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/*
 * upper is an overlay's. left_out has absolute paths; of one that ends in a slash, only the folder
 * itself is kept. It fails at a file that holds the value of one of the secrets, each NAME=VALUE.
 */
int layer_write(int upper, const string_list *left_out, const string_list *secrets, int out,
		struct error *err);
