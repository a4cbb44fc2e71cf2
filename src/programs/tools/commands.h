/* The commands of cordon-tools that are too small for a folder of their own. */
#pragma once

#include "cli/cli.h"
#include "rootfs/catalog.h"

command_runner command_agent, command_mcp, command_init, command_check, command_explain, command_gc,
	command_keep, command_attest;

/* Opens the policy's image, if it has one, and fails where a launch would. */
int open_image_to_report(const struct invocation *call, const struct policy *policy,
			 struct image *image, struct error *err);
int explain_net(const struct invocation *call, const struct policy *policy, struct error *err);
int explain_exec(const struct invocation *call, const struct policy *policy, struct error *err);
int draft_grants(const struct invocation *call, struct buf *out, struct error *err);
int convert_srt(const struct invocation *call, struct buf *out, struct error *err);
