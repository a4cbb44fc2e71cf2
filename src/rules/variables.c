/* Variables that make a program run code that its arguments do not show. */
#include "base/text.h"
#include "rules/evaluation.h"

static const char loading[] =
	"PATH HOME LD_* GCONV_PATH GLIBC_TUNABLES XDG_CONFIG_* "
	"ENV BASH_* SHELL SHELLOPTS BASHOPTS IFS CDPATH PS4 PROMPT_COMMAND ZDOTDIR EXECIGNORE "
	"GIT_* SSH_ASKPASS PAGER MANPAGER EDITOR VISUAL BROWSER LESSOPEN LESSCLOSE RSYNC_RSH "
	"PYTHONPATH PYTHONHOME PYTHONSTARTUP PYTHONUSERBASE PYTHONINSPECT PYTHONWARNINGS "
	"PYTHONBREAKPOINT PYTEST_ADDOPTS PYTEST_PLUGINS NODE_OPTIONS NODE_PATH npm_config_* "
	"NPM_CONFIG_* PERL5* PERLLIB RUBYOPT RUBYLIB JAVA_TOOL_OPTIONS _JAVA_OPTIONS "
	"JDK_JAVA_OPTIONS CLASSPATH MAKEFLAGS GNUMAKEFLAGS MAKEFILES CC CXX GCC_EXEC_PREFIX "
	"COMPILER_PATH RUSTC RUSTC_* GOFLAGS TAR_OPTIONS CURL_HOME WGETRC OPENSSL_CONF "
	"RIPGREP_CONFIG_PATH";
static const char inert[] = "GIT_AUTHOR_* GIT_COMMITTER_* GIT_TERMINAL_PROMPT GIT_OPTIONAL_LOCKS";

void check_variable(struct evaluation *evaluation, struct setting *setting, struct word assignment)
{
	size_t len = strcspn(assignment.text, "+=");
	const char *name = arena_strndup(evaluation->arena, assignment.text, len);
	const char *value = strchrnul(assignment.text, '=');
	value += *value != '\0';
	bool is_switched_off = is_among(name, "PAGER GIT_PAGER EDITOR GIT_EDITOR") &&
			       (!*value || is_among(value, "cat true :"));
	if (text_equal(name, "PATH"))
		setting->search_path = value;
	setting->git_redirected |=
		is_among(name, "GIT_CONFIG* GIT_SSH* GIT_PROXY_COMMAND HOME XDG_CONFIG_HOME");
	if ((is_among(name, loading) && !is_among(name, inert) && !is_switched_off) ||
	    (assignment.unknown && !text_only(name, ALPHANUMERIC "_")))
		add_opaque(
			evaluation, name,
			arena_printf(evaluation->arena, "setting %s can change what runs", name));
}
