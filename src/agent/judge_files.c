#include "agent/judge_files.h"

#include <fts.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/decide.h"
#include "workspace/scan/forbidden.h"

#define LARGEST_KEY MIB

int judge_check_files(const char *state_path, const struct policy *policy, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct forbidden forbidden = { 0 };
	struct stat st;
	if (!policy->agent.judge.files || policy->agent.judge.is_ours)
		return 0;
	const char *folder = path_real_so_far(&arena, policy->agent.judge.files);
	auto_close int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st) < 0)
		return fail_errno(err, "agent.judge.files: cannot open the folder %s", folder);
	if (forbidden_collect(&arena, state_path, st.st_uid, &forbidden, err) < 0 ||
	    forbidden_check_root(&arena, &forbidden, folder, &st, err) < 0)
		return fail_within(err, "agent.judge.files: cannot grant %s", folder);
	vec_each(file, &policy->credential_files)
		if (path_within(folder, *file))
			return fail(err, "agent.judge.files: %s holds a credential", *file);
	return 0;
}

static bool is_secret(const struct path_rules *rules, const FTSENT *entry)
{
	auto_buf struct buf text = { 0 };
	struct place place =
		place_of(rules, rules->roots.at, entry->fts_path, entry->fts_info == FTS_D);
	struct secrecy secrecy = decide_secrecy(rules, &place);
	if (!secrecy.pattern || secrecy.shown)
		return false;
	/* As in a workspace, a certificate is none. */
	return secrecy.stated || !text_ends(entry->fts_path, ".pem") ||
	       read_file(AT_FDCWD, entry->fts_path, LARGEST_KEY, &text) < 0 ||
	       strstr(buf_text(&text), "PRIVATE KEY");
}

int judge_check_tasks_files(const struct policy *policy, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	char *top = (char *)path_real_so_far(&arena, policy->agent.judge.files);
	struct policy granting = *policy;
	struct path_rules rules;
	granting.mounts = (mount_list){ 0 };
	granting.judge_folders = (string_list){ 0 };
	granting.workspace.at = "/workspace";
	if (policy_move_workspace(&arena, &granting, top, err) < 0)
		return fail_within(err, "judge.files");
	path_rules_init(&arena, &granting, &rules);
	FTS *walk = fts_open((char *[]){ top, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	int status = walk ? 0 : fail_errno(err, "cannot read %s", top);
	for (const FTSENT *entry; status == 0 && (entry = fts_read(walk));)
		if (entry->fts_level > 0 &&
		    (entry->fts_info == FTS_F || entry->fts_info == FTS_D) &&
		    is_secret(&rules, entry))
			status = fail(
				err,
				"judge.files: %s is named like a secret, or hidden; remove it, "
				"or list it in the policy's workspace.show",
				entry->fts_path);
	if (walk)
		fts_close(walk);
	return status;
}
