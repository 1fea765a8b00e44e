# Goes into .gitlab-ci.yml. The runner's image has the job's packages and steptrace.
steptrace:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - steptrace check ci/baseline -o /tmp/run-"$CI_JOB_ID" --time-limit 1800 --junit steptrace.xml -- python train.py
  after_script:
    - steptrace report /tmp/run-"$CI_JOB_ID" -o report.html
  allow_failure:
    exit_codes: 125 # inconclusive shows as a warning
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: steptrace.xml
