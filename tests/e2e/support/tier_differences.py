"""What the shared suite leaves out on other runtimes, and why; see docs/reference/tiers.md."""

import re

GVISOR = {"runsc", "docker:runsc", "ssh:runsc"}
ENGINES = {"docker:runc", "docker:runsc", "podman:crun"}
VMS = {"qemu-tcg", "qemu", "firecracker", "ssh:qemu-tcg"}
COPIES = ENGINES | VMS | {"ssh:native", "ssh:runsc"}
ALL = GVISOR | COPIES
LOCK_NOTICE = "file locks do not cross gVisor"

# A name with a bracket stands only for the cases that have the parameter which follows it.
LEFT_OUT = [
    (
        COPIES,
        "a guest's file is replaced when the host's changes",
        """
        test_an_open_file_that_the_host_renames_gets_later_writes
        test_a_file_in_a_new_folder_can_be_renamed_as_soon_as_it_arrives
        """,
    ),
    (
        GVISOR | VMS,
        "they look for the workload among the host's processes",
        """
        test_a_timeout_kills_the_whole_tree_and_nothing_else
        test_a_command_ends_with_its_caller
        test_the_workload_is_not_root_on_the_host_either
        test_cancelling_kills_the_command
        test_the_sandbox_ends_with_its_client
        """,
    ),
    (
        GVISOR,
        "gVisor has its own /proc, /sys, /dev and clocks",
        """
        test_commands_are_as_confined_as_a_run
        test_pid_1_cannot_be_inspected_traced_or_killed
        test_the_core_limit_that_keeps_crashes_from_host_helpers_cannot_be_changed
        test_cpus
        test_the_copy_is_faithful
        test_the_next_run_sees_the_original
        """,
    ),
    (
        ALL,
        "the namespaces and the system's files are not the container tier's",
        """
        test_every_namespace_is_new
        test_nothing_else_exists
        test_landlock_is_applied_and_recorded
        test_landlock_holds_where_a_read_only_mount_does_not
        """,
    ),
    (
        {"runsc"},
        "a refused chmod or touch reports success",
        """
        test_a_hidden_file_cannot_be_uncovered_or_harmed
        test_the_store_of_guards_shows_nothing
        test_a_closed_folder_is_hidden_until_the_user_opens_it
        test_the_operators_git_settings_count_in_every_tree
        """,
    ),
    (
        GVISOR,
        "there is no O_TMPFILE, and a mapped file is closed late",
        """
        test_a_write_that_is_cut_off_leaves_the_old_file
        test_a_killed_supervisor_does_not_end_a_write
        test_a_write_through_a_mapping
        """,
    ),
    (
        GVISOR | ENGINES,
        "only loopback addresses exist",
        """
        test_a_granted_address_on_a_low_port_needs_no_proxy
        test_an_attempt_that_the_workloads_own_server_answers_is_seen_too
        test_a_flood_cannot_hide_a_violation_from_on_violation_stop
        """,
    ),
    (VMS, "the guest counts the time that a quota withholds as used", "test_cpus"),
    (GVISOR, "urgent bytes are ordinary ones", "test_an_urgent_byte_does_not_end_the_stream"),
    (
        ALL,
        "they need no policy, the host, or a limit that stops the runtime itself",
        """
        test_common_mistakes_get_advice
        test_only_a_stored_digest_names_an_image
        test_unsafe_host_needs_the_typed_words_and_is_logged
        test_unsafe_host_cannot_be_confirmed_by_a_pipe_or_chosen_elsewhere
        test_a_connection_that_cannot_be_logged_is_not_made
        test_results_that_nobody_fetches_do_not_block_new_calls
        """,
    ),
    (
        COPIES,
        "they need a direct workspace or a writable mount; test_copies.py has what stands for them",
        """
        [direct
        test_an_approval_is_for_exactly_what_was_shown
        test_a_caller_that_hangs_up_is_still_charged
        test_a_request_that_is_refused_is_not_charged
        test_paths_outside_are_denied
        test_hidden_and_protected_files_stay_so
        test_egress_starts_when_needed_confined_and_its_death_ends_the_run
        test_ctrl_z_suspends_the_job_and_fg_resumes_it
        test_mounts_stay_direct_and_only_they_are_swept
        test_diff_of_a_direct_run
        test_no_file_capability_reaches_the_host
        test_an_existing_setuid_file_cannot_be_rewritten
        test_a_hidden_file_cannot_be_uncovered_or_harmed
        test_a_hidden_file_that_the_host_replaced_is_reported
        test_no_depth_limit
        test_without_inotify_each_request_walks
        test_a_request_costs_what_it_changes
        test_a_submodule
        test_a_hooks_folder_that_is_a_link
        test_no_placeholder_during_a_run_or_after_sigkill
        test_a_linked_worktree_names_its_mount
        test_a_linked_worktree_and_a_submodule
        test_a_failure_in_a_setgid_folder_gets_a_hint
        test_the_tools_say_what_they_do_and_what_is_allowed
        test_files_have_the_workloads_permissions
        test_mounts_are_read_only_unless_stated
        test_a_source_that_an_earlier_run_could_have_redirected_is_refused
        test_a_file_linked_to_the_outside_is_unchanged
        test_too_many_loose_links_are_refused
        test_explain_path_agrees_with_the_sandbox
        test_a_pattern_that_starts_with_the_hosts_path_is_refused
        test_a_mount_gives_no_way_round_a_guard
        test_a_hard_linked_file_cannot_be_mounted_writable
        """,
    ),
    (
        COPIES,
        "hard links come back as separate files",
        """
        test_every_name_of_a_file_is_listed
        test_random_edits_are_listed_as_a_walk_finds_them
        """,
    ),
    (
        ENGINES,
        "each scratch folder has a bound of its own",
        "test_scratch_space_home_and_shared_memory_share_one_bound",
    ),
    (
        COPIES,
        "they need another state folder, or the container tier's own limits",
        """
        test_long_paths
        test_grants_that_would_expose_credentials_are_refused
        test_forbidden_user_namespaces_are_explained
        test_a_limit_that_the_host_accepts_but_does_not_apply
        """,
    ),
    (
        COPIES,
        "they need programs that the tests' image lacks",
        """
        test_node_fetch
        test_a_host_tool_comes_with_the_mount_that_the_message_names
        test_nmap_under_proxychains_tells_open_from_closed
        test_the_summary_keeps_what_explains_a_failure
        test_without_gvisor_the_default_trust_is_refused_with_the_remedy
        """,
    ),
    (
        COPIES,
        "a guest has its own files, which the host's replace and a crash takes with it",
        """
        test_a_file_that_is_open_for_writing_inside_is_not_replaced
        test_a_single_file_can_be_private
        test_nor_has_a_single_file_that_is_mounted_privately
        test_after_a_killed_supervisor_the_changes_wait
        test_files_that_the_host_moves_in_after_a_crash_are_no_deletions
        test_a_run_without_applied_changes_says_so
        """,
    ),
    (
        ALL,
        "FIFOs, sockets and attributes stay in the runtime's own kernel",
        "test_the_run_names_what_cannot_cross",
    ),
]


def names(entry, item):
    name, _, case = entry.partition("[")
    cases = item.name.partition("[")[2].rstrip("]").split("-")
    return name in ("", item.originalname) and (not case or case in cases)


def is_left_out(runtime, item):
    return any(
        runtime in runtimes and any(names(entry, item) for entry in entries.split())
        for runtimes, _, entries in LEFT_OUT
    )


def without_lock_notice(output):
    """runsc gives it for each direct workspace, which the shared suite has throughout."""
    notice = f"cordon: {LOCK_NOTICE}.*\n"
    is_bytes = isinstance(output, bytes)
    return output and re.sub(notice.encode() if is_bytes else notice, output[:0], output)


def common_notices(lines):
    return [line for line in lines if LOCK_NOTICE not in line]
