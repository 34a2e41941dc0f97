algorithms:
  iddpg:
    defaults: [speaker_team_iql, _self_]
    collector: {total_frames: 60000}
  maddpg: speaker_team_continuous_iddpg
  isac:
    defaults: [speaker_team_continuous_iddpg, _self_]
    algorithm: {temperature: 0.02}
  masac: speaker_team_continuous_isac
