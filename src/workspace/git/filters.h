/* git must filter a file inside as it does outside, or fail: else it commits other content. */
#pragma once

#include "workspace/git/config_edit.h"

/*
 * Appends the filters of these settings. A command that could hold a secret is replaced by one that
 * fails. Each is made required, and so is each of `names`, which the repositories define.
 */
void git_filters_add(struct buf *config, const git_settings *settings, const string_list *names);
