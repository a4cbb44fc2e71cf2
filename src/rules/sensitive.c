/* The built-in rule for reads of secrets. */
#include <fnmatch.h>
#include <limits.h>

#include "base/path.h"
#include "base/text.h"
#include "rules/builtin.h"

static const char *const system_secrets[] = {
	"/etc/shadow*",     "/etc/gshadow*", "/etc/sudoers*",
	"/etc/ssl/private", "/run/secrets",  "/var/run/secrets",
	"/proc/*/environ",  "/proc/*/mem",   "/proc/*/task/*/environ",
};

/* The pattern that marks the path, or a folder above it, as a secret; or NULL. */
static const char *secret_pattern(struct evaluation *evaluation, const char *path,
				  bool may_be_folder)
{
	auto_arena struct arena arena = { 0 };
	const char *found = NULL, *workspace = evaluation->policy->workspace.at;
	array_each(pattern, system_secrets)
		if (fnmatch(*pattern, path, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
			return *pattern;
	/* Certificates and the like, which every sandbox is shown. */
	if (is_system_path(&arena, path) && !path_within(workspace, path))
		return NULL;
	if (!evaluation->secrets.policy)
		path_rules_init(evaluation->arena, evaluation->policy, &evaluation->secrets);
	char *step = arena_strdup(&arena, path);
	for (size_t len = path_within(workspace, path) ? strlen(workspace) : 0;
	     path[len] && path[len + 1];) {
		len = (size_t)(strchrnul(path + len + 1, '/') - path);
		step[len] = '\0';
		evaluation->lookups += 1 + len / 256;
		if (evaluation->lookups > MAX_FILE_LOOKUPS) {
			give_up(evaluation, "files to look up", MAX_FILE_LOOKUPS);
			break;
		}
		const char *relative = path_within(workspace, step);
		for (int is_folder = path[len] != '\0'; is_folder <= (path[len] || may_be_folder);
		     is_folder++) {
			struct place place = { subject_of(step + 1, is_folder),
					       subject_of(relative ? relative : path_name(step),
							  is_folder) };
			struct secrecy secrecy = decide_secrecy(&evaluation->secrets, &place);
			if (secrecy.shown)
				return NULL;
			found = secrecy.pattern ? secrecy.pattern->text : found;
		}
		step[len] = path[len];
	}
	return found;
}

void check_read(struct evaluation *evaluation, const struct setting *setting, struct word path)
{
	/* No program can open so long a name, though the gateway itself can. */
	if (!evaluation->builtin || evaluation->gave_up ||
	    (evaluation->calls && strlen(path.text) >= PATH_MAX))
		return;
	struct destination end = follow(evaluation, setting->cwd, path.text);
	const char *spellings[] = { end.path,
				    path_clean(evaluation->arena, setting->cwd, path.text) };
	array_each(spelling, spellings) {
		const char *pattern =
			*spelling ? secret_pattern(evaluation, *spelling, !S_ISREG(end.st.st_mode))
				  : NULL;
		/* A folder called .env is a virtual environment. */
		if (!pattern || (S_ISDIR(end.st.st_mode) && text_equal(pattern, ".env")))
			continue;
		add_builtin(evaluation, CAPABILITY_SENSITIVE_READ,
			    (struct word){ path.unknown ? path.text : *spelling, path.unknown },
			    arena_printf(evaluation->arena, "reading a secret ('%s')", pattern));
		return;
	}
}

void classify_reader(struct evaluation *evaluation, const struct call *call)
{
	/* @code stands in for the first operand, which is otherwise no file. */
	static const struct reader {
		const char *names, *spec;
		bool starts_with_code, ends_with_destination;
	} readers[] = {
		{ "cat tac nl head tail less more bat od xxd hexdump strings base64 base32 cut "
		  "sort uniq rev paste diff cmp tar zip gzip bzip2 xz zstd 7z zcat vi vim nano",
		  "exclude=" },
		{ "grep egrep fgrep rg ag",
		  "@code|e|regexp= @code|f|file= A|B|C|m= g|glob|include|exclude|exclude-dir=",
		  true },
		{ "sed awk gawk mawk jq yq", "@code|e|expression= @code|f|file= F|v=", true },
		{ "cp install scp rsync", "@into|t|target-directory= exclude=", false, true },
	};
	array_each(reader, readers) {
		if (!called(call, reader->names))
			continue;
		/* To jq, -e is a switch. */
		const char *spec = called(call, "jq yq") ? "" : reader->spec;
		struct arguments arguments =
			read_options(evaluation->arena, &call->words, spec, OPTIONS_ANYWHERE);
		word_list files =
			words_from(&arguments.operands,
				   reader->starts_with_code && !flag_among(&arguments, "@code"));
		if (files.len && reader->ends_with_destination && !flag_among(&arguments, "@into"))
			files.len--;
		vec_each(file, &files)
			check_read(evaluation, &call->setting, *file);
		return;
	}
}
